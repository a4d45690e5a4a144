// The definitions of rl/row_values.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/row_values/formula.hpp"
#include "lockstep/rl/row_values.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void sum_tokens(Exec& exec, const sum_tokens_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"sum_tokens", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    const row_params params{check.rows(), check.take("mask", args.mask), {values}};
    const token_array out = check.take("out", args.out);
    auto& engine = engine_of(exec);
    if (!is_cut(args.context)) for_each_index(call, engine, params.rows.count, clear_rows{out});
    cut.run(engine, params, 1, [&](const row_params& each) {
      if (!each.pieces.is_cut() || !each.pieces.is_last_round())
        return for_each_row(call, engine, each, sum_tokens_program{out, args.mean});
      for_each_index(call, engine, each.rows.count, write_whole_sums{each.pieces, out, args.mean});
    });
    if (params.rows.tokens == 0) engine.conclude(call);
  });
}

template <executor Exec>
void spread_to_tokens(Exec& exec, const spread_to_tokens_args<typename Exec::space>& args,
                      call_site site) {
  using namespace detail;
  const call_info call{"spread_to_tokens", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array out = check.take("out", args.out);
    const row_params params{check.rows(), check.take("mask", args.mask), {}, {out}};
    const spread_program program{check.take("values", args.values), args.mean};
    args.mean ? cut.for_each_piece(engine_of(exec), params, 0, program)
              : for_each_row(call, engine_of(exec), params, program);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
