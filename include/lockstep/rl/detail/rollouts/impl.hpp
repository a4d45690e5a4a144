// The definition of `count_rollouts`: validation, and the launch of the kernels.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/padding/cpu.hpp"
#include "lockstep/rl/count_rollouts.hpp"
#include "lockstep/rl/detail/rollouts/cpu.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
token_count count_rollouts(Exec& exec, communicator& comm,
                           const count_rollouts_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  return run_collective({"count_rollouts", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    if (!args.mask.present) call.refuse("mask", "no_mask", "only a mask can be counted");
    row_checker check(call, engine.probe());
    const token_array mask = check.take("mask", args.mask);
    const token_array ids = check.take("rollouts", args.rollouts);
    const token_array out = check.take("rollout_tokens", args.rollout_tokens);
    const row_layout& rows = check.rows();
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(rows.count);
    workspace_scope scope(call, engine.workspace);
    auto* const live = scope.take<std::int64_t>(rows.count);
    measure_rows(call, engine, rows, length_params{mask, live});
    const rollout_table table = gather_rollouts(coll, engine, scope, counts, ids, live);
    for_each_index(call, engine, rows.count,
                   write_rollout_tokens{table.matches + count_before(counts, coll.rank()), out});
    stored_accumulator<count_accumulator> counted(call, engine);
    auto* const words = static_cast<count_accumulator*>(counted.target().words);
    for_each_index(call, engine, 1, write_rollout_count{table, words});
    engine.conclude(call);
    return access::make<token_count>(std::move(counted), count_basis::rollouts);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
