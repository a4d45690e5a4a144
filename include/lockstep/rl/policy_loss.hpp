// PPO's clipped policy loss.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/exec/exp.hpp"
#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

/// What the ratio r compares.
enum class ratio_level : bool {
  token,     ///< r = exp(logprob - old_logprob)
  sequence,  ///< One r for a row, from its mean log-ratio, and differentiated through the mean.
};

/// All but the loss are over live tokens, and 0 if there are none. x is a token's log-ratio.
struct policy_summary : batch_counts {
  double loss = 0;
  double clip_fraction = 0;       ///< The sum of the next two.
  double clip_low_fraction = 0;   ///< A < 0 and r < 1 - clip_low
  double clip_high_fraction = 0;  ///< A > 0 and r > 1 + clip_high
  double dual_clip_fraction = 0;  ///< A < 0 and r > dual_clip
  double approx_kl_k1 = 0;        ///< The mean of -x.
  double approx_kl_k2 = 0;        ///< The mean of x^2 / 2.
  double approx_kl_k3 = 0;        ///< The mean of exp(x) - 1 - x.
  double ratio_mean = 0;          ///< The mean of exp(x).
  double ratio_min = 0;
  double ratio_max = 0;
};

namespace detail {

struct policy_tally {
  static constexpr std::string_view name = "policy_stats";
  struct {
    batch_counts counts;
    std::int64_t clipped_low = 0;
    std::int64_t clipped_high = 0;
    std::int64_t clipped_dual = 0;
    exact_sum loss;
    exact_sum log_ratio;
    exact_sum log_ratio_squared;
    exact_sum excess;
    exact_sum ratio;
  } sums;
  struct {
    float_range ratio;
  } peaks;

  [[nodiscard]] policy_summary summary() const noexcept {
    const auto mean = [&](auto sum) {
      return mean_of(static_cast<double>(sum), sums.counts.tokens);
    };
    return {sums.counts,
            sums.loss.value(),
            mean(sums.clipped_low + sums.clipped_high),
            mean(sums.clipped_low),
            mean(sums.clipped_high),
            mean(sums.clipped_dual),
            mean(0 - sums.log_ratio.value()),
            mean(sums.log_ratio_squared.value() / 2),
            mean(sums.excess.value()),
            mean(sums.ratio.value()),
            peaks.ratio.low(),
            peaks.ratio.high()};
  }
};

struct policy_formula : token_formula {
  enum input { logprobs, old_logprobs, advantages, weights };
  enum summed { gain, log_ratio, log_ratio_squared, excess, own_ratio, slope, sums };
  enum counted { low, high, dual, non_finite, counts };
  static constexpr int ranges = 1;

  float lowest_ratio;
  float highest_ratio;
  float dual_clip;
  float log_ratio_clamp;
  bool has_weights;
  bool has_row_ratio;
  float row_ratio = 1;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_INLINE void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V unbounded = token.read(logprobs) - token.read(old_logprobs);
    const V advantage = token.read(advantages);
    const V weighted = has_weights ? advantage * token.read(weights) : advantage;
    const V x = clamp<V>(unbounded, -log_ratio_clamp, log_ratio_clamp);
    const exp_terms<V> own = exp_with_excess(x);
    const V ratio = has_row_ratio ? V(row_ratio) : own.value;

    // max(-A r, -A clamp(r)) is -A times r held within bounds that depend on the sign of A.
    const auto disfavoured = advantage < 0.0F;
    const V held =
        select(disfavoured, clamp<V>(ratio, lowest_ratio, dual_clip), min(highest_ratio, ratio));
    const auto raised = ratio < held;
    const auto lowered = ratio > held;
    const V token_gain = weighted * held;
    const V clamped_by = has_row_ratio ? V(0.0F) : abs(unbounded);
    const V derivative =
        select(raised | lowered | (clamped_by > log_ratio_clamp), 0.0F, token_gain);

    token.write(0, fma(derivative, -grad_weight, 0.0F));
    if (has_row_ratio) token.add(slope, derivative);
    token.add(gain, token_gain);
    token.add(log_ratio, x);
    token.add(log_ratio_squared, x * x);
    token.add(excess, own.excess);
    token.add(own_ratio, own.value);
    token.count(low, raised);
    token.count(high, lowered & (advantage > 0.0F));
    token.count(dual, lowered & disfavoured);
    token.count(non_finite, any_non_finite(unbounded, weighted));
    token.range(0, own.value);
  }
};

struct log_ratio_formula : token_formula {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_INLINE void operator()(const Token& token) const noexcept {
    token.add(0, token.read(policy_formula::logprobs) - token.read(policy_formula::old_logprobs));
  }
};

struct policy_program {
  policy_formula settings;

  template <class Row>
  void operator()(Row& row, const loss_weights& weights, policy_tally& tally) const noexcept {
    using slot = policy_formula;
    policy_formula formula = settings;
    formula.grad_weight = weights.for_gradient(row.live());
    bool row_is_clamped = false;
    if (formula.has_row_ratio) {
      const double limit = formula.log_ratio_clamp;
      const double mean = mean_of(row.map(log_ratio_formula{}).sum[0], row.live());
      row_is_clamped = std::abs(mean) > limit;
      formula.row_ratio =
          static_cast<float>(std::exp(row_is_clamped ? std::copysign(limit, mean) : mean));
    }
    const auto totals = row.map(formula);
    if (formula.has_row_ratio) {
      const double shared = row_is_clamped ? 0 : -mean_of(totals.sum[slot::slope], row.live());
      row.map(constant_formula{{}, static_cast<float>(shared) * formula.grad_weight});
    }
    auto& sums = tally.sums;
    count_row(sums.counts, row, totals.count[slot::non_finite]);
    sums.clipped_low += totals.count[slot::low];
    sums.clipped_high += totals.count[slot::high];
    sums.clipped_dual += totals.count[slot::dual];
    sums.loss.add(weights.share(-totals.sum[slot::gain], row.live()));
    sums.log_ratio.add(totals.sum[slot::log_ratio]);
    sums.log_ratio_squared.add(totals.sum[slot::log_ratio_squared]);
    sums.excess.add(totals.sum[slot::excess]);
    sums.ratio.add(totals.sum[slot::own_ratio]);
    tally.peaks.ratio.include(totals.low[0], totals.high[0]);
  }
};

}  // namespace detail

using policy_stats = basic_stats<detail::policy_tally>;

template <class Space = host>
struct policy_loss_args {
  detail::token_input<Space> logprobs;
  detail::token_input<Space> old_logprobs;
  /// One for each token, or one for each row.
  detail::field<Space, detail::holds::reals, detail::per::token_or_row, detail::use::read>
      advantages;
  detail::mask_input<Space> mask;
  detail::normalizer_field normalizer;  ///< From `count_tokens`, or a number to divide by.
  detail::optional_field<detail::token_output<Space>> grad = {};  ///< With respect to `logprobs`.
  detail::stats_field<detail::policy_tally> stats = {};
  real clip_low = 0.2;
  real clip_high = 0.2;
  std::optional<real> dual_clip = {};  ///< Above 1. Where A < 0, the ratio counts up to this.
  /// Bounds the log-ratio on both sides, so that exp cannot overflow. Beyond it the gradient is 0.
  /// It is never more than 80, even as `std::nullopt`.
  std::optional<real> log_ratio_clamp = 20;
  ratio_level ratio = ratio_level::token;
  /// Importance weights, which multiply each token's loss and have no gradient.
  detail::optional_field<detail::token_input<Space>> weights = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss: for frameworks that average.
};

inline namespace LOCKSTEP_BUILD {

/// PPO's loss, max(-A r, -A clamp(r, 1 - clip_low, 1 + clip_high)), for one micro-batch.
///
///   logprobs, old_logprobs, advantages, mask (batch, seq) -> grad (batch, seq)
///
/// It adds its share of the step's loss to `stats`, and does not communicate. The gradient is 0 at
/// masked and clipped tokens; exactly on a bound, a token is not clipped. `grad` may be an input.
template <executor Exec>
void policy_loss(Exec& exec, const policy_loss_args<detail::space_of<Exec>>& args,
                 call_site site = call_site::here()) {
  using namespace detail;
  const context call{"policy_loss", site};
  row_checker check(call);
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_job job{
      check.rows(),
      check.take("mask", args.mask),
      {logprobs, check.take("old_logprobs", args.old_logprobs),
       check.take("advantages", args.advantages), check.take("weights", args.weights)},
      {check.take("grad", args.grad)}};
  const policy_formula formula{
      {},
      static_cast<float>(1 - require_non_negative(call, "clip_low", args.clip_low)),
      static_cast<float>(1 + require_non_negative(call, "clip_high", args.clip_high)),
      static_cast<float>(require_between(call, "dual_clip", args.dual_clip.value_or(infinity),
                                         1 + 1e-6, infinity, "a number above 1")),
      require_exponent_limit(call, args.log_ratio_clamp),
      args.weights.present,
      args.ratio == ratio_level::sequence};
  run_loss(call, engine_of(exec), args, job, policy_program{formula});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
