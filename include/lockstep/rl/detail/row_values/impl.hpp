// The definitions of rl/row_values.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/row_values/formula.hpp"
#include "lockstep/rl/row_values.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void sum_tokens(Exec& exec, const sum_tokens_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"sum_tokens", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array values = check.take("values", args.values);
  const row_params params{check.rows(), check.take("mask", args.mask), {values}};
  const token_array out = check.take("out", args.out);
  for_each_index(call, engine_of(exec), params.rows.count, clear_rows{out});
  for_each_row(call, engine_of(exec), params, sum_tokens_program{out, args.mean});
  if (params.rows.tokens == 0) engine_of(exec).conclude(call);
}

template <executor Exec>
void spread_to_tokens(Exec& exec, const spread_to_tokens_args<typename Exec::space>& args,
                      call_site site) {
  using namespace detail;
  const call_info call{"spread_to_tokens", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array out = check.take("out", args.out);
  const row_params params{check.rows(), check.take("mask", args.mask), {}, {out}};
  for_each_row(call, engine_of(exec), params,
               spread_program{check.take("values", args.values), args.mean});
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
