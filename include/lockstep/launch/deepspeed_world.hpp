// Reads DeepSpeed's --world_info: base64 of a JSON object from each host to its slots.
#pragma once

#include <string_view>

#include "lockstep/launch/hosts.hpp"

namespace lockstep {

/// The hosts and GPU subsets in the value of DeepSpeed's `--world_info`, in node order.
/// Throws `launch_error` for anything malformed, or longer than 1 MiB.
LOCKSTEP_LAZY
[[nodiscard]] host_pool decode_world_info(std::string_view encoded,
                                          call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/deepspeed_world/impl.hpp"
#endif
