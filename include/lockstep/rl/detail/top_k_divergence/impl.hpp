// The definitions of rl/top_k_divergence.hpp: validation, and the launch of the kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cpu/teams.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/token_lists/lists.hpp"
#include "lockstep/rl/detail/top_k_divergence/cpu.hpp"
#include "lockstep/rl/top_k_divergence.hpp"

namespace lockstep {
namespace detail {

struct read_distinct_tokens {
  token_lists lists;
  token_array mask;

  template <class Team>
  LOCKSTEP_FORMULA void operator()(const Team& team, std::int64_t number,
                                   std::byte* scratch) const noexcept {
    const token_address position = lists.rows.address_of(number);
    list_record record;
    if (mask.is_live(position.row, position.column))
      record.target = lists.read(team, number, -1, record);
    if (record.target >= 0) lists.drop_repeats(team, number, scratch);
    lists.close(team, number, record);
  }
};

inline namespace LOCKSTEP_BUILD {

/// A copy of the lists' tokens, in which each repeat is padding.
template <class Engine>
token_array distinct_tokens(const call_info& call, Engine& engine, workspace_scope& scope,
                            const top_k_params& params) {
  const token_lists lists =
      token_lists::in(call, scope, "tokens", params.rows, params.tokens, 0, INT32_MAX, INT32_MAX);
  for_each_team(call, engine, params.rows.tokens, lists.needs(true),
                read_distinct_tokens{lists, params.mask});
  lists.require_in_vocabulary(call, engine, "tokens", "largest vocabulary");
  token_array distinct = token_array::over(lists.columns, 4 * lists.width(), params.rows);
  distinct.inner = lists.width();
  return distinct;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void top_k_divergence(Exec& exec, const top_k_divergence_args<typename Exec::space>& args,
                      call_site site) {
  using namespace detail;
  const call_info call{"top_k_divergence", site};
  if (!args.divergence.present && !args.grad.present)
    call.refuse("divergence", "missing", "give it, or grad, or both");
  const double beta = require_fraction(call, "beta", args.beta);
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logprobs", args.logprobs);
  const auto take_lists = [&](const char* name, const auto& field) {
    const token_array lists = check.take(name, field);
    if (lists.present && lists.inner != own.inner) {
      call.refuse_shape(name, field.values.shape_text(), "logprobs is",
                        args.logprobs.values.shape_text(), "give both the same k");
    }
    return lists;
  };
  top_k_params params{{check.rows(),
                       check.take("mask", args.mask),
                       {own, take_lists("teacher_logprobs", args.teacher_logprobs)},
                       take_lists("grad", args.grad),
                       check.take("divergence", args.divergence)},
                      take_lists("tokens", args.tokens),
                      check.take("grad_divergence", args.grad_divergence),
                      top_k_formula::of(beta)};
  workspace_scope scope(call, engine_of(exec).workspace);
  if (params.tokens.present) params.tokens = distinct_tokens(call, engine_of(exec), scope, params);
  compute_top_k_divergence(call, engine_of(exec), params);
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
