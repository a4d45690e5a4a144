// What a `call_checker` compares.
#pragma once

#include <string_view>

#include "lockstep/core/scalar.hpp"

namespace lockstep {

/// One collective, in the caller's words. Each text may be of any length.
struct checked_call {
  std::string_view operation;       ///< Such as "all_reduce".
  std::string_view arguments = {};  ///< Those that must be equal, such as "f32 [8, 512]".
  std::string_view reduction = {};  ///< Compared among the ranks that give one.
  std::string_view place = {};      ///< By default the caller's file and line.
  /// False for barriers and rooted calls, which programs rightly write in two branches.
  flag compares_place = true;
  /// Whether the rank makes no other call until every rank of the group has entered this one.
  /// Ranks that block each other in different groups are then a mismatch.
  flag blocks = false;
  integer group = 0;  ///< From `add_group`, or 0 for the whole job.
};

}  // namespace lockstep
