// The checks of the arguments that all losses share, and the launch of a loss over cut rows.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/aggregation/cpu.hpp"
#include "lockstep/rl/detail/context/impl.hpp"

namespace lockstep::detail {

struct rollout_tokens_test {
  token_array tokens;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    const std::int64_t count = tokens.index_at(whole_row(row), 0);
    return {count < 0, {row, 0, count, 0}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("rollout_tokens", text(facts.value, " at batch row ", facts.row),
                "give what count_rollouts wrote for these rows");
  }
};

inline namespace LOCKSTEP_BUILD {

/// Checks `context` and `rollout_tokens` against what the normalizer counted.
template <class Engine, class Args>
token_array check_rows_of_loss(const call_info& call, Engine& engine, row_checker& check,
                               const Args& args) {
  const count_basis basis = access::internals(args.normalizer).basis;
  if (basis == count_basis::cut_rows && !args.context) {
    call.refuse("context", "missing",
                "count_tokens was told that the rows are cut, so give the same context here");
  }
  const token_array tokens = check.take("rollout_tokens", args.rollout_tokens);
  if (args.aggregation != aggregation::seq_mean_token_mean) return {};
  if (basis != count_basis::number && (basis == count_basis::rollouts) != tokens.present) {
    call.refuse("rollout_tokens", tokens.present ? "given" : "missing",
                "give it together with the normalizer from count_rollouts, or give neither");
  }
  if (tokens.present) require_each(call, engine, check.rows().count, rollout_tokens_test{tokens});
  return tokens;
}

/// `args` has the fields `normalizer`, `stats`, `aggregation` and `grad_scale`, and may have
/// `context` and `rollout_tokens`.
template <class Engine, class Args>
loss_params check_loss(const call_info& call, Engine& engine, row_checker& check,
                       const row_params& params, const Args& args) {
  loss_params loss{{args.aggregation, require_finite(call, "grad_scale", args.grad_scale)}, {}};
  if constexpr (requires { args.context; })
    loss.weights.rollout_tokens = check_rows_of_loss(call, engine, check, args);
  loss.target = args.stats.target(call, engine);
  resolve_normalizer(call, engine, params, args.normalizer, loss);
  return loss;
}

/// `run_loss` for rows that may be cut.
template <class Engine, class Program>
void run_loss(context_call& cut, Engine& engine, const row_params& params, const loss_params& loss,
              const Program& program, int recorded_rounds = 0) {
  cut.run(engine, params, recorded_rounds,
          [&](const row_params& each) { run_loss(cut.call(), engine, each, loss, program); });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
