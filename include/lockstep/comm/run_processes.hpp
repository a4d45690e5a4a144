// Runs a job as forked processes on this machine.
#pragma once

#include <functional>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/run/types.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {

/// Runs `body` as `ranks` forked processes, and returns when all have ended. Call it before the
/// program starts a thread or uses CUDA. The ranks' writes to memory do not reach the caller.
///
/// If a rank throws, aborts or dies, the others' collectives throw `peer_failure`, and this call
/// throws the first cause: one of lockstep's errors with its type and fields, anything else as a
/// `peer_failure` that quotes it. Once a rank has ended so, or after a timeout, ranks that do not
/// end within 30 s (or the timeout, if that is shorter) are killed.
template <rank_body Body>
void run_processes(integer ranks, Body&& body, const communicator_options& options = {},
                   call_site site = call_site::here()) {
  detail::run_on_processes(
      {"run_processes", site}, ranks, [&](communicator& comm) { std::invoke(body, comm); },
      options);
}

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/run/processes.hpp"
#endif
