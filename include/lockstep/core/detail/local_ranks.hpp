// How many ranks share this machine, and each one's part of its cores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/core/detail/environment.hpp"

namespace lockstep::detail {

inline constexpr const char* torchrun_local_size = "LOCAL_WORLD_SIZE";
inline constexpr const char* deepspeed_local_size = "LOCAL_SIZE";
inline constexpr const char* open_mpi_local_size = "OMPI_COMM_WORLD_LOCAL_SIZE";
inline constexpr const char* mpich_local_size = "MPI_LOCALNRANKS";

/// Set on the thread of a rank that `run_threads` or `run_processes` started; else 0.
LOCKSTEP_SHARED inline thread_local int ranks_started_here = 0;

/// How many ranks share this machine's cores; at least 1.
///
/// It takes the first variable that is set, whichever launcher set it, and falls back to
/// WORLD_SIZE. Unlike `describe_world` it refuses no contradiction, since a program may never
/// connect.
LOCKSTEP_LAZY
int local_rank_count(const call_info& call) {
  if (ranks_started_here != 0) return ranks_started_here;
  for (const char* const name : {torchrun_local_size, deepspeed_local_size, open_mpi_local_size,
                                 mpich_local_size, "WORLD_SIZE"}) {
    if (const auto ranks = read_number(call, name, 1, INT32_MAX)) return *ranks;
  }
  return 1;
}

struct core_counts {
  int own;       ///< The cores that this rank may use.
  int launcher;  ///< Those of what started the ranks. They are more if it has pinned each rank.
  int ranks;
};

constexpr int cores_per_rank(const core_counts& cores) noexcept {
  return std::clamp(std::max(cores.own, cores.launcher) / cores.ranks, 1, cores.own);
}

}  // namespace lockstep::detail
