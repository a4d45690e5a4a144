// Expands Slurm's compressed node lists.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// The names in a Slurm node list, in order: "n[08-10],login" is n08, n09, n10 and login.
/// Throws `launch_error` for a malformed list, or one of more than 65,536 names.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<std::string> expand_node_list(std::string_view list,
                                                        call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/slurm_lists/impl.hpp"
#endif
