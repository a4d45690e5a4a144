// The mathematics of sampling: the formulas of its passes over a row, and the set that it keeps.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/math/threshold_search.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

inline constexpr auto least_finite = static_cast<float>(-largest_float);

struct logit_range_formula : logits_formula {
  static constexpr int ranges = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.range(0, token.read(0));
  }
};

/// The sum of all weights. It is NaN if a logit is NaN or +inf.
struct total_formula : logits_formula {
  static constexpr int sums = 1;
  softmax_scale scale;
  float max_logit;

  template <class V>
  LOCKSTEP_FORMULA V weight_of(const V& logit) const noexcept {
    return term_of(logit, greater(max_logit, float{least_finite}), scale).weight;
  }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, weight_of(token.read(0)));
  }
};

/// The softmax weights of the logits that pass a threshold.
struct logit_weights : logits_formula {
  softmax_scale scale;
  float max_logit;
  float least;      ///< Lower logits have weight 0.
  bool keeps_ties;  ///< If false, logits equal to `least` have weight 0 too.

  template <class V>
  LOCKSTEP_FORMULA V weight_of(const V& logit) const noexcept {
    const V weight = term_of(logit, max_logit, scale).weight;
    return keeps_ties ? select(logit < least, 0.0F, weight) : select(logit > least, weight, 0.0F);
  }
};

struct mass_formula : logit_weights {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, weight_of(token.read(0)));
  }
};

struct probability_formula : logit_weights {
  float factor;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto logit = token.read(0);
    token.write(0, factor == 0 ? decltype(logit)(0.0F) : weight_of(logit) * factor);
  }
};

/// The first radix of the thresholds' search: the leading bits of a logit's *depth*, which is its
/// distance below the maximum plus 2. Unlike the logit's own bits, those make narrow buckets where
/// the probability is, whatever constant the logits share.
class depth_buckets {
 public:
  static constexpr float least_depth = 2;
  static constexpr float most_depth = 512;  ///< The last bucket takes all that are deeper.
  static constexpr int most = (8 << 9) + 1;

  /// A short row has fewer buckets, since it takes time to go through them.
  explicit depth_buckets(std::int64_t width) noexcept
      : shift_(23 - clamp_between(bits_in(width) - 5, 0, 9)) {}

  template <class V>
  static LOCKSTEP_FORMULA V depth_of(const V& logit, float max_logit) noexcept {
    return (max_logit - logit) + least_depth;
  }

  /// For a depth of at most `most_depth`.
  [[nodiscard]] LOCKSTEP_FORMULA int bucket_of(float depth) const noexcept {
    return (bit_cast<int>(depth) >> shift_) - (bit_cast<int>(float{least_depth}) >> shift_);
  }
  [[nodiscard]] LOCKSTEP_FORMULA int bucket_of(float logit, float max_logit) const noexcept {
    return bucket_of(lesser(depth_of(logit, max_logit), float{most_depth}));
  }
  [[nodiscard]] LOCKSTEP_FORMULA int count() const noexcept { return bucket_of(most_depth) + 1; }
  [[nodiscard]] LOCKSTEP_FORMULA float start_of(std::int64_t bucket) const noexcept {
    return bit_cast<float>(bit_cast<int>(float{least_depth}) +
                           (static_cast<int>(bucket) << shift_));
  }

  /// The largest logit that would be in this bucket or a later one.
  [[nodiscard]] LOCKSTEP_PORTABLE float top_of(std::int64_t bucket,
                                               float max_logit) const noexcept {
    if (bucket >= count()) return least_finite;
    // Depths are rounded, so the edge is only near this guess.
    const float guess = max_logit - (start_of(bucket) - least_depth);
    const float margin = 0x1p-21F * (::fabsf(max_logit) + start_of(bucket));
    std::uint32_t low = key_of(greater(guess - margin, float{least_finite}));
    for (std::uint32_t high = key_of(lesser(guess + margin, max_logit)); low < high;) {
      const std::uint32_t middle = high - (high - low) / 2;
      const bool is_deep = depth_of(value_of_key(middle), max_logit) >= start_of(bucket);
      low = is_deep ? middle : low;
      high = is_deep ? high : middle - 1;
    }
    return value_of_key(low);
  }

 private:
  int shift_;
};

struct depth_formula : logits_formula {
  float max_logit;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    token.write(
        0, min(depth_buckets::depth_of(token.read(0), max_logit), V(depth_buckets::most_depth)));
  }
};

/// The tokens that the filters leave: those above `least`, and those equal to it in [first, end).
struct kept_tokens {
  float max_logit;
  float least;
  std::int64_t first;
  std::int64_t end;

  [[nodiscard]] LOCKSTEP_FORMULA bool holds(float logit, std::int64_t token) const noexcept {
    return logit > least || (logit == least && token >= first && token < end);
  }

  /// Calls `visit(weights, from, to)` for each segment of [begin, stop) in which ties are all kept
  /// or all dropped.
  template <class Visit>
  LOCKSTEP_PORTABLE void for_each_segment(const softmax_scale& scale, std::int64_t begin,
                                          std::int64_t stop, const Visit& visit) const noexcept {
    for (std::int64_t next = 0; begin < stop; begin = next) {
      next = lesser(stop, begin < first ? first : begin < end ? end : stop);
      visit(logit_weights{{}, scale, max_logit, least, begin >= first && begin < end}, begin, next);
    }
  }
};

struct sampled_token {
  std::int64_t token = 0;
  double logprob = 0;
  double filtered_logprob = 0;
  kept_tokens kept = {};
  double kept_mass = 0;          ///< 0 if the logits hold NaN or +inf, or only -inf.
  std::uint32_t kept_count = 0;  ///< Only if the kept tokens are listed.
};

struct probabilities_program {
  softmax_scale scale;
  const sampled_token* sampled;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    const sampled_token& result = sampled[row.number()];
    const auto factor = static_cast<float>(result.kept_mass == 0 ? 0 : 1 / result.kept_mass);
    result.kept.for_each_segment(
        scale, 0, row.width(),
        [&](const logit_weights& weights, std::int64_t begin, std::int64_t end) {
          row.map(probability_formula{weights, factor}, begin, end);
        });
  }
};

}  // namespace lockstep::detail
