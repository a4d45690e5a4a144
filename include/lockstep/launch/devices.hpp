// Which GPU a rank takes, and whether two ranks took the same. None of it calls CUDA.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lockstep/launch/launcher.hpp"

namespace lockstep {

struct choose_gpu_args {
  std::optional<int> device_count = {};  ///< From `cudaGetDeviceCount`, if it is known.
};

/// What `choose_gpu` returns.
struct gpu_choice {
  int ordinal = 0;  ///< For `cudaSetDevice`.
  std::string id;   ///< Its entry in CUDA_VISIBLE_DEVICES, or the ordinal if that is unset.
};

/// The GPU of this rank: its local rank indexes CUDA_VISIBLE_DEVICES. A process that sees exactly
/// one GPU takes it, since launchers can give each rank its own; `require_own_gpus` checks that.
/// A Slurm task with several GPUs of its own takes the first.
///
/// Throws `launch_error` if the list is malformed or too short, or there is no local rank.
LOCKSTEP_LAZY
[[nodiscard]] gpu_choice choose_gpu(const world_description& world,
                                    const choose_gpu_args& args = {},
                                    call_site site = call_site::here());

/// A rank's GPU. Prefer its UUID: where each task is confined to its own GPU, all are index 0.
struct gpu_claim {
  std::string host;
  std::string gpu;  ///< Empty for a rank without one.
};

/// Throws `launch_error`, naming both ranks, the host and the GPU, if two ranks share one.
/// `claims` has one entry for each rank.
LOCKSTEP_LAZY
void require_own_gpus(const std::vector<gpu_claim>& claims, call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/devices/impl.hpp"
#endif
