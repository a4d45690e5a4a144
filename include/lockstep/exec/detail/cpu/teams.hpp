// `for_each_team` (skeletons/team.hpp) on the CPU: each item belongs to one thread.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/skeletons/team.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Body>
void for_each_team(const call_info& call, cpu_engine& engine, std::int64_t count,
                   const team_needs& needs, const Body& body) {
  const int workers = engine.workers_for(count, needs.nanoseconds * static_cast<double>(count));
  const worker_buffers scratch(call, engine.workspace, workers, needs.scratch_bytes);
  engine.parallel_for(count, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    const Body own = body;  // A copy, which the body's stores cannot alias.
    for (std::int64_t at = begin; at < end; ++at) own(single_thread{}, at, scratch.of(worker));
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
