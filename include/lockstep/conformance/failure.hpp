// What a check of conformance.hpp throws.
#pragma once

#include <stdexcept>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// A conformance check has found a fault in the transport. It is not a `lockstep::error`.
class LOCKSTEP_SHARED conformance_failure : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace lockstep
