// Any per-token term, such as an entropy bonus or a KL penalty, as a globally normalised loss.
#pragma once

#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

namespace detail {

struct aggregate_formula : token_formula {
  enum summed { loss, sums };
  static constexpr bool flags = true;
  float weight;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto term = token.read(0);
    token.add(loss, term);
    token.flag(any_non_finite(term));
    token.write(0, weight);
  }
};

struct aggregate_program {
  using accumulator = loss_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    accumulator& all) const noexcept {
    const auto totals = row.map(aggregate_formula{{}, weights.for_gradient(row.live())});
    if (!row.is_leader()) return;
    all.sums.loss.add(weights.share(totals.sum[aggregate_formula::loss], row.live()));
    count_row(all, row, totals.flagged);
  }
};

}  // namespace detail

template <class Space = host>
struct aggregate_loss_args {
  token_input<Space> losses;
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};  ///< With respect to `losses`.
  detail::stats_field<detail::loss_accumulator> stats = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss.
};

inline namespace LOCKSTEP_BUILD {

/// Adds this micro-batch's share of the masked mean of `losses` to `stats`, and writes each token's
/// weight in it to `grad`. It does not communicate.
///
///   losses (batch, seq), mask (batch, seq) -> grad (batch, seq)
template <executor Exec>
void aggregate_loss(Exec& exec, const aggregate_loss_args<detail::space_of<Exec>>& args,
                    call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"aggregate_loss", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array losses = check.take("losses", args.losses);
  const row_params params{
      check.rows(), check.take("mask", args.mask), {losses}, {check.take("grad", args.grad)}};
  run_loss(call, engine_of(exec), args, params, aggregate_program{});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
