// Runs a job as threads of this process.
#pragma once

#include <functional>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/run/types.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {

/// Runs `body` as `ranks` ranks, one thread each, and returns when all have ended.
///
/// If a rank throws or aborts, the others' collectives throw `peer_failure`, and this call throws
/// the first cause itself. Errors that every rank catches are not thrown again.
template <rank_body Body>
void run_threads(integer ranks, Body&& body, const communicator_options& options = {},
                 call_site site = call_site::here()) {
  detail::run_on_threads(
      {"run_threads", site}, ranks, [&](communicator& comm) { std::invoke(body, comm); }, options);
}

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/run/threads.hpp"
#endif
