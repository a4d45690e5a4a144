// What a launcher's environment says about this process.
#pragma once

#include <cstdint>
#include <string>

#include "lockstep/core/digest.hpp"
#include "lockstep/core/environment.hpp"

namespace lockstep::detail {

/// The most ranks that can share one machine's memory.
inline constexpr int most_local_ranks = 1024;

struct world_info {
  int rank = 0;
  int size = 1;
  int master_port = 0;
  std::int64_t job = 0;  ///< Tells apart jobs that were given the same port.
};

/// A launcher that we cannot read must not pass for no launcher: each rank would train alone.
inline void refuse_other_launchers(const context& call) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const int size = read_number(call, name, 1, INT32_MAX).value_or(1);
    if (size == 1) continue;
    call.refuse_launch(name,
                       text(name, " is ", size, " but RANK and WORLD_SIZE are not set; start ",
                            "the job with torchrun, or set both and MASTER_PORT"));
  }
}

/// Reads torchrun's variables. With none of them, this process is a world of one.
inline world_info read_world(const context& call) {
  const auto size = read_number(call, "WORLD_SIZE", 1, INT32_MAX);
  const auto rank = read_number(call, "RANK", 0, size.value_or(INT32_MAX) - 1);
  if (!size && !rank) {
    refuse_other_launchers(call);
    return {};
  }
  if (!size || !rank) {
    const char* const missing = size ? "RANK" : "WORLD_SIZE";
    call.refuse_launch(missing, text(size ? "WORLD_SIZE" : "RANK", " is ", size ? *size : *rank,
                                     " but ", missing, " is not set; set both, or neither"));
  }
  if (*size == 1) return {};
  for (const char* name : {"LOCAL_WORLD_SIZE", "LOCAL_SIZE"}) {
    const int here = read_number(call, name, 1, *size).value_or(*size);
    if (here == *size) continue;
    call.refuse_launch(name,
                       text(name, " is ", here, " but WORLD_SIZE is ", *size,
                            "; shared memory joins one machine only, so run every rank on one"));
  }
  if (*size > most_local_ranks) {
    call.refuse_launch("WORLD_SIZE",
                       text("WORLD_SIZE is ", *size, "; one machine can hold at most ",
                            most_local_ranks, " ranks"));
  }
  const auto port = read_number(call, "MASTER_PORT", 0, 65535);
  if (!port) {
    call.refuse_launch("MASTER_PORT",
                       "MASTER_PORT is not set; give every rank the same number, "
                       "and no other job on this machine (no port is opened)");
  }
  return {*rank, *size, *port,
          digest().add(read_variable("TORCHELASTIC_RUN_ID").value_or("")).value()};
}

}  // namespace lockstep::detail
