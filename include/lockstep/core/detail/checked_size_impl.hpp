// The definitions of core/detail/checked_size.hpp.
#pragma once

#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
void refuse_overflow(const call_info& call, std::int64_t left, const char* sign,
                     std::int64_t right) {
  call.refuse_shape("a size", text(left, sign, right), "must be", "below 2^63",
                    "look for an extent or stride that is uninitialised or has wrapped around");
}

}  // namespace lockstep::detail
