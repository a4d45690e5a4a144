// Reads this process's rank, world size and master address from its launcher's environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/launch/slurm_lists.hpp"

namespace lockstep {

/// Accelerate starts one of these. `variables` is RANK and WORLD_SIZE, set by anything else.
enum class launcher_kind { none, torchrun, deepspeed, open_mpi, mpich, slurm, variables };

/// A process's place in its job. A field is empty if the launcher does not provide it.
struct world_description {
  launcher_kind launcher = launcher_kind::none;
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank = {};  ///< It picks a GPU. It may repeat, or pass `local_size`.
  std::optional<int> local_size = {};
  std::optional<int> node_rank = {};
  std::string master_address = {};  ///< MASTER_ADDR, else the first node of a Slurm step.
  std::optional<int> master_port = {};
  std::int64_t job = 0;  ///< A digest of the launcher's job id and MASTER_PORT; equal on all ranks.
};

/// The name that LOCKSTEP_LAUNCHER takes, such as "open_mpi".
LOCKSTEP_LAZY
std::string_view name_of(launcher_kind launcher) noexcept;

/// Reads this process's place from the innermost launcher's variables. With
/// no launcher, it is a world of one. It opens nothing and looks no name up.
///
/// Throws `launch_error`, whose `setting` is the variable, if they are partial, contradictory or
/// out of range; or if the world would be of one, but a launcher that it cannot read has left a
/// sign.
LOCKSTEP_LAZY
[[nodiscard]] world_description describe_world(call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/launcher/impl.hpp"
#endif
