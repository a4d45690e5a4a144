// PPO's clipped policy loss.
#pragma once

#include <cmath>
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
    exact_sum loss;
    std::int64_t clipped_low = 0;
    std::int64_t clipped_high = 0;
    std::int64_t clipped_dual = 0;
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

/// A bound on the ratio. Tokens are judged by its logarithm, which need not wait for exp.
struct ratio_bound {
  LOCKSTEP_PORTABLE ratio_bound(double bound) noexcept
      : ratio(static_cast<float>(bound)),
        log(static_cast<float>(bound > 0 ? std::log(bound) : -infinity)) {}

  float ratio;
  float log;
};

struct policy_settings {
  enum input { logprobs, old_logprobs, advantages, weights };

  ratio_bound lowest;
  ratio_bound highest;
  ratio_bound dual_clip;
  float log_ratio_clamp;
  bool has_weights;
  bool logs;
};

template <ratio_level Level>
struct policy_formula : token_formula, policy_settings {
  enum summed { gain, log_ratio, log_ratio_squared, excess, own_ratio, slope };
  enum counted { low, high, dual, non_finite, counts };
  static constexpr bool by_row = Level == ratio_level::sequence;
  static constexpr int sums = by_row ? slope + 1 : slope;
  static constexpr int ranges = 1;

  float grad_weight;
  ratio_bound of_row = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V unbounded = token.read(logprobs) - token.read(old_logprobs);
    const V advantage = token.read(advantages);
    const V weighted = has_weights ? advantage * token.read(weights) : advantage;
    const V x = clamp<V>(unbounded, -log_ratio_clamp, log_ratio_clamp);
    token.count(non_finite, any_non_finite(unbounded, weighted));

    // max(-A r, -A clamp(r)) is -A times r held within bounds that depend on the sign of A.
    const V judged = by_row ? V(of_row.log) : x;
    const auto disfavoured = advantage < 0.0F;
    const auto too_low = disfavoured & (judged < lowest.log);
    const auto too_high = (advantage > 0.0F) & (judged > highest.log);
    const auto past_dual = disfavoured & (judged > dual_clip.log);
    const auto clipped = too_low | too_high | past_dual;
    const V bound =
        select(too_low, lowest.ratio, select(past_dual, dual_clip.ratio, highest.ratio));
    const V live_slope =
        select(by_row ? clipped : clipped | (abs(unbounded) > log_ratio_clamp), 0.0F, weighted);
    if (logs) {
      token.add(log_ratio, x);
      token.add(log_ratio_squared, x * x);
      token.count(low, too_low);
      token.count(high, too_high);
      token.count(dual, past_dual);
    }

    const exp_terms<V> own = exp_with_excess(x);
    const V ratio = by_row ? V(of_row.ratio) : own.value;
    if constexpr (by_row) {
      token.add(slope, live_slope * ratio);
    } else {
      token.write(0, fma(live_slope * -grad_weight, ratio, 0.0F));
    }
    token.add(gain, weighted * select(clipped, bound, ratio));
    if (!logs) return;
    token.add(excess, own.excess);
    token.add(own_ratio, own.value);
    token.range(0, own.value);
  }
};

struct log_ratio_formula : token_formula {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, token.read(policy_settings::logprobs) - token.read(policy_settings::old_logprobs));
  }
};

template <ratio_level Level>
struct policy_program {
  using tally = policy_tally;
  using formula = policy_formula<Level>;
  formula common;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    tally& all) const noexcept {
    formula own = common;
    own.grad_weight = weights.for_gradient(row.live());
    const auto totals = map(row, own);
    if (!row.is_leader()) return;
    auto& sums = all.sums;
    count_row(sums.counts, row, totals.count[formula::non_finite]);
    sums.loss.add(weights.share(-totals.sum[formula::gain], row.live()));
    if (!own.logs) return;
    sums.clipped_low += totals.count[formula::low];
    sums.clipped_high += totals.count[formula::high];
    sums.clipped_dual += totals.count[formula::dual];
    sums.log_ratio.add(totals.sum[formula::log_ratio]);
    sums.log_ratio_squared.add(totals.sum[formula::log_ratio_squared]);
    sums.excess.add(totals.sum[formula::excess]);
    sums.ratio.add(totals.sum[formula::own_ratio]);
    all.peaks.ratio.include(totals.low[0], totals.high[0]);
  }

  template <class Row>
  LOCKSTEP_PORTABLE static row_totals<formula> map(Row& row, formula own) noexcept {
    if constexpr (formula::by_row) {
      const double limit = own.log_ratio_clamp;
      const double mean = mean_of(row.map(log_ratio_formula{}).sum[0], row.live());
      own.of_row = std::exp(held_within(mean, -limit, limit));
      const auto totals = row.map(own);
      const double shared =
          std::abs(mean) > limit ? 0 : -mean_of(totals.sum[formula::slope], row.live());
      row.map(constant_formula{{}, static_cast<float>(shared) * own.grad_weight});
      return totals;
    } else {
      return row.map(own);
    }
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
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  detail::optional_field<detail::token_output<Space>> grad = {};  ///< With respect to `logprobs`.
  detail::loss_stats_field<detail::policy_tally> stats = {};  ///< `policy_stats` or `loss_stats`.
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
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_job job{
      check.rows(),
      check.take("mask", args.mask),
      {logprobs, check.take("old_logprobs", args.old_logprobs),
       check.take("advantages", args.advantages), check.take("weights", args.weights)},
      {check.take("grad", args.grad)}};
  const policy_settings settings{
      1 - require_non_negative(call, "clip_low", args.clip_low),
      1 + require_non_negative(call, "clip_high", args.clip_high),
      require_between(call, "dual_clip", args.dual_clip.value_or(infinity), 1 + 1e-6, infinity,
                      "a number above 1"),
      require_exponent_limit(call, args.log_ratio_clamp),
      args.weights.present,
      args.stats.is_whole()};
  if (args.ratio == ratio_level::sequence) {
    run_loss(call, engine_of(exec), args, job,
             policy_program<ratio_level::sequence>{{{}, settings, 0}});
  } else {
    run_loss(call, engine_of(exec), args, job,
             policy_program<ratio_level::token>{{{}, settings, 0}});
  }
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
