// The mathematics of per-token rewards: the KL penalty, and the placing of a row's score.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/rl/detail/kl/formula.hpp"
#include "lockstep/rl/detail/kl_rewards/types.hpp"
#include "lockstep/rl/detail/stats/formula.hpp"

namespace lockstep::detail {

struct reward_formula : token_formula {
  enum input { logprobs, ref_logprobs, token_scores };
  enum summed { kl, score, sums };
  static constexpr bool flags = true;

  kl_estimate estimate;
  float beta;
  bool has_token_scores;
  float row_score = 0;  ///< A reward counts as not finite if adding this would overflow.

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V d = token.read(logprobs) - token.read(ref_logprobs);
    const V dense_score = has_token_scores ? token.read(token_scores) : V(0.0F);
    const V penalty = estimate(d).value;
    const V reward = fma(penalty, -beta, dense_score);
    token.write(0, reward);
    token.add(kl, penalty);
    token.add(score, dense_score);
    token.flag(any_non_finite(d, reward + row_score));
  }
};

/// The position of the nearest piece that has any place, from this launch's own in steps of `step`.
/// It is negative if there is none.
LOCKSTEP_FORMULA int neighbour_of(const row_pieces& pieces, std::int64_t row, int step) noexcept {
  for (int at = pieces.position() + step; at >= 0 && at < pieces.count(); at += step) {
    if (pieces.record(0, at, row).length > 0) return at;
  }
  return -1;
}

struct reward_program {
  using accumulator = reward_accumulator;
  reward_formula formula;
  token_array scores;
  float score_clip;
  bool scores_after_last_token;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const float raw_score = scores.real_at(row.place(), 0);
    const float score = clamp_between(raw_score, -score_clip, score_clip);
    reward_formula with_score = formula;
    with_score.row_score = std::isfinite(score) ? score : 0;
    const auto totals = row.map(with_score);
    const std::int64_t end = row.span().first + row.span().length;
    const bool goes_after = scores_after_last_token && end < row.place().length;
    const whole_row_counts whole = whole_of(row);
    const bool goes_past_cut = scores_after_last_token && !goes_after &&
                               neighbour_of(row.pieces(), row.place().index, 1) >= 0;
    if (whole.ends_here && !goes_past_cut) row.add_to_output(0, goes_after ? end : end - 1, score);
    if (!row.is_leader()) return;

    flagged_tokens non_finite = non_finite_of(totals);
    if (whole.ends_here &&
        !std::isfinite(raw_score)) {  // A non-finite score counts as the last token's.
      non_finite = {lesser(row.live(), non_finite.count + 1),
                    lesser(non_finite.first, row.span().length - 1)};
    }
    count_row(all, row, non_finite);
    all.sums.kl.add(totals.sum[reward_formula::kl]);
    all.sums.row_mean_kl.add(mean_of(totals.sum[reward_formula::kl], whole.live));
    all.sums.score.add(totals.sum[reward_formula::score] + (whole.ends_here ? double{score} : 0));
  }
};

/// Writes a score that goes after the last token, where a cut lies between the two. The piece that
/// gets it has no live token, so no program runs there.
struct score_past_cut {
  row_layout rows;
  row_pieces pieces;
  token_array rewards;
  token_array scores;
  float score_clip;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    const row_span own = pieces.piece_of(rows[row]);
    const int before = neighbour_of(pieces, row, -1);
    if (own.length == 0 || before < 0) return;
    for (int at = pieces.position(); at < pieces.count(); ++at) {
      if (pieces.record(0, at, row).span.live > 0) return;
    }
    const piece_record& last = pieces.record(0, before, row);
    if (last.span.first + last.span.length < last.length) return;
    rewards.set_real(own, 0, clamp_between(scores.real_at(own, 0), -score_clip, score_clip));
  }
};

}  // namespace lockstep::detail
