// Per-token rewards from scores and a KL penalty.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/rl/kl.hpp"
#include "lockstep/rl/stats.hpp"

namespace lockstep {

/// Which position receives a row's score.
enum class score_placement : bool {
  last_token,  ///< The last live one.
  /// The masked one after it, if the row has room. `gae` then needs a mask that covers it.
  after_last_token,
};

/// Rows without a live token count in none of these. Trainers feed their KL controllers different
/// means, which differ by a factor of the length.
struct reward_summary : batch_counts {
  double kl_per_token = 0;      ///< The mean over tokens.
  double kl_per_row = 0;        ///< The mean over rows of each row's sum.
  double kl_per_row_token = 0;  ///< The mean over rows of each row's mean.
  double score = 0;             ///< The mean over rows of the clipped score and the token scores.
};

namespace detail {

struct reward_accumulator {
  static constexpr const char* name = "reward_stats";
  struct {
    count_sums counts;
    exact_sum kl;
    exact_sum row_mean_kl;
    exact_sum score;
  } sums;
  struct {
    first_place non_finite;
  } peaks;

  [[nodiscard]] reward_summary summary() const noexcept {
    const double kl = sums.kl.value();
    return {sums.counts.summary(), mean_of(kl, sums.counts.tokens), mean_of(kl, sums.counts.rows),
            mean_of(sums.row_mean_kl.value(), sums.counts.rows),
            mean_of(sums.score.value(), sums.counts.rows)};
  }
};

struct reward_formula : token_formula {
  enum input { logprobs, ref_logprobs, token_scores };
  enum summed { kl, score, sums };
  static constexpr bool flags = true;

  kl_estimate estimate;
  float beta;
  bool has_token_scores;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V d = token.read(logprobs) - token.read(ref_logprobs);
    const V dense_score = has_token_scores ? token.read(token_scores) : V(0.0F);
    const V penalty = estimate(d).value;
    token.write(0, fma(penalty, -beta, dense_score));
    token.add(kl, penalty);
    token.add(score, dense_score);
    token.flag(any_non_finite(d, dense_score));
  }
};

struct reward_program {
  using accumulator = reward_accumulator;
  reward_formula formula;
  token_array scores;
  float score_clip;
  score_placement placement;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const auto totals = row.map(formula);
    const float raw_score = scores.real_at(row.place(), 0);
    const float score = held_within(raw_score, -score_clip, score_clip);
    const std::int64_t end = row.span().first + row.span().length;
    const bool goes_after =
        placement == score_placement::after_last_token && end < row.place().length;
    row.add_to_output(0, goes_after ? end : end - 1, score);
    if (!row.is_leader()) return;

    flagged_tokens non_finite = totals.flagged;
    if (!std::isfinite(raw_score)) {  // It counts as the last token's.
      non_finite = {lesser(row.live(), non_finite.count + 1),
                    lesser(non_finite.first, row.span().length - 1)};
    }
    count_row(all, row, non_finite);
    all.sums.kl.add(totals.sum[reward_formula::kl]);
    all.sums.row_mean_kl.add(mean_of(totals.sum[reward_formula::kl], row.live()));
    all.sums.score.add(totals.sum[reward_formula::score] + static_cast<double>(score));
  }
};

}  // namespace detail

/// The sums of `kl_rewards`, of which `reduce_stats` makes a `reward_summary`.
using reward_stats = basic_stats<detail::reward_accumulator>;

template <class Space = host>
struct kl_rewards_args {
  token_input<Space> logprobs;  ///< Of the policy that made the rollout.
  token_input<Space> ref_logprobs;
  optional_operand<row_input<Space>> scores = {};          ///< One for each row.
  optional_operand<token_input<Space>> token_scores = {};  ///< Added token by token.
  mask_input<Space> mask;
  token_output<Space> rewards;
  detail::stats_field<detail::reward_accumulator> stats = {};
  real beta;  ///< The weight of the KL penalty.
  kl_estimator estimator = kl_estimator::k1;
  std::optional<real> log_ratio_clamp = 20;  ///< As in `token_kl_args`.
  std::optional<real> kl_clamp = {};         ///< As in `token_kl_args`.
  std::optional<real> score_clip = {};       ///< Bounds `scores` on both sides.
  score_placement placement = score_placement::last_token;
};

inline namespace LOCKSTEP_BUILD {

/// reward = -beta * kl + token_score, plus the row's score at its last live token.
///
///   logprobs, ref_logprobs, mask (batch, seq), scores (batch) -> rewards (batch, seq)
///
/// Masked positions get 0, and a row with no live token gets no score. It does not communicate.
template <executor Exec>
void kl_rewards(Exec& exec, const kl_rewards_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"kl_rewards", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{check.rows(),
                          check.take("mask", args.mask),
                          {logprobs, check.take("ref_logprobs", args.ref_logprobs),
                           check.take("token_scores", args.token_scores)},
                          {check.take("rewards", args.rewards)}};
  const reward_program program{{{},
                                kl_estimate::from(call, args),
                                static_cast<float>(require_non_negative(call, "beta", args.beta)),
                                args.token_scores.present},
                               check.take("scores", args.scores),
                               require_limit(call, "score_clip", args.score_clip),
                               args.placement};
  for_each_row(call, engine_of(exec), params, program, args.stats.target(call, engine_of(exec)));
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
