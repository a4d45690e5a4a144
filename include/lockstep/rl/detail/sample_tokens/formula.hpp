// The mathematics of sampling. Each filter keeps the logits from some threshold up, which a binary
// search finds without sorting. The token is then drawn by bisecting the vocabulary.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/core/detail/philox.hpp"
#include "lockstep/exec/detail/math/threshold_search.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

/// The range of the logits above -inf. It counts those that are NaN or +inf.
struct logit_range_formula : logits_formula {
  static constexpr int counts = 1;
  static constexpr int ranges = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto logit = token.read(0);
    token.count(0, any_non_finite(max(0.0F, logit)));
    token.range(
        0, select(logit > static_cast<float>(-infinity), logit, static_cast<float>(not_a_number)));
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

/// One pass of the threshold search, whose pivot is `least`. It sums the weights of the logits
/// above the pivot, or counts those logits.
struct logit_pivot_formula : logit_weights {
  static constexpr int sums = 1;
  static constexpr int ranges = 2;
  bool sums_weights;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto logit = token.read(0);
    token.add(0, sums_weights ? weight_of(logit) : select(logit > least, 1.0F, 0.0F));
    gather_pivot_sides(token, logit, least);
  }
};

struct unequal_formula : logits_formula {
  static constexpr int counts = 1;
  float value;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.count(0, token.read(0) != value);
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

/// The tokens that the filters leave: those above `least`, and those equal to it in [first, end).
struct kept_tokens {
  float max_logit;
  float least;
  std::int64_t first;
  std::int64_t end;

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
  double kept_mass = 0;  ///< 0 if the logits hold NaN or +inf, or only -inf.
};

struct sampling_program {
  softmax_scale scale;
  std::int64_t top_k;
  double top_p;
  double min_p_distance;  ///< The lowest logit kept, minus the maximum; -inf for no limit.
  bool is_greedy;
  std::uint64_t seed;
  std::int64_t step;
  token_array row_ids;
  token_array steps;
  sampled_token* sampled = nullptr;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    const auto range = row.map(logit_range_formula{});
    sampled_token result;
    if (range.count[0] == 0 && range.low[0] <= range.high[0]) {
      const kept_tokens all{range.high[0], range.low[0], 0, row.width()};
      const double total = mass_of(row, all, 0, row.width());
      result.kept = filter(row, all, total);
      draw(row, result);
      const double shifted =
          static_cast<double>(row.input(0, result.token)) - static_cast<double>(all.max_logit);
      result.logprob = shifted * scale.inverse - std::log(total);
      result.filtered_logprob = shifted * scale.inverse - std::log(result.kept_mass);
    }
    if (row.is_leader()) sampled[row.number()] = result;
  }

  template <class Row>
  LOCKSTEP_PORTABLE double mass_of(Row& row, const kept_tokens& kept, std::int64_t begin,
                                   std::int64_t end) const noexcept {
    double mass = 0;
    kept.for_each_segment(scale, begin, end,
                          [&](const logit_weights& weights, std::int64_t from, std::int64_t to) {
                            mass += row.map(mass_formula{weights}, from, to).sum[0];
                          });
    return mass;
  }

  template <class Row>
  LOCKSTEP_PORTABLE threshold_search search(Row& row, const kept_tokens& kept, double wanted,
                                            bool sums_weights) const noexcept {
    threshold_search found{kept.least, kept.max_logit, wanted};
    while (found.is_open()) {
      const auto totals = row.map(
          logit_pivot_formula{{{}, scale, kept.max_logit, found.pivot(), false}, sums_weights});
      found.narrow({totals.sum[0], totals.low[0], totals.high[1]});
    }
    return found;
  }

  /// The index of the `wanted`-th last logit that equals `value`, or of the first if there are
  /// fewer.
  template <class Row>
  LOCKSTEP_PORTABLE static std::int64_t index_of_tie(Row& row, float value,
                                                     std::int64_t wanted) noexcept {
    const auto count_from = [&](std::int64_t begin, std::int64_t end) {
      return end - begin - row.map(unequal_formula{{}, value}, begin, end).count[0];
    };
    wanted = lesser(wanted, count_from(0, row.width()));
    std::int64_t begin = 0;
    for (std::int64_t end = row.width(); end - begin > 1;) {
      const std::int64_t middle = begin + (end - begin) / 2;
      const std::int64_t later = count_from(middle, end);
      (later >= wanted ? begin : end) = middle;
      if (later < wanted) wanted -= later;
    }
    return begin;
  }

  /// Applies greedy decoding, or top-k, top-p and min-p.
  template <class Row>
  LOCKSTEP_PORTABLE kept_tokens filter(Row& row, kept_tokens kept, double mass) const noexcept {
    if (is_greedy) {
      const std::int64_t first = index_of_tie(row, kept.max_logit, row.width());
      return {kept.max_logit, kept.max_logit, first, first + 1};
    }
    if (top_k < row.width()) {
      kept.least = search(row, kept, static_cast<double>(top_k), false).value;
      if (top_p < 1) mass = mass_of(row, kept, 0, row.width());
    }
    if (top_p < 1) {
      const threshold_search found = search(row, kept, top_p * mass, true);
      const double each = std::exp(
          (static_cast<double>(found.value) - static_cast<double>(kept.max_logit)) * scale.inverse);
      // Rounding must not add one to a whole number of ties.
      const double ties = std::ceil((found.wanted - found.above) / each - 1e-6);
      kept.least = found.value;
      kept.first = index_of_tie(
          row, found.value,
          static_cast<std::int64_t>(clamp_between(ties, 1.0, static_cast<double>(row.width()))));
    }
    const auto by_min_p = static_cast<float>(static_cast<double>(kept.max_logit) + min_p_distance);
    return by_min_p > kept.least ? kept_tokens{kept.max_logit, by_min_p, 0, row.width()} : kept;
  }

  /// Inverts the CDF at one uniform number. Each half is chosen by its share of the range that it
  /// halves, so a rare token's probability keeps its digits.
  template <class Row>
  LOCKSTEP_PORTABLE void draw(Row& row, sampled_token& result) const noexcept {
    const row_span& place = row.address().row;
    const auto number_at = [&](const token_array& given) {
      return static_cast<std::uint64_t>(given.present ? given.index_at(place, 0) : 0);
    };
    double uniform = fraction_from(
        philox(number_at(row_ids), number_at(steps) + static_cast<std::uint64_t>(step), seed));
    result.kept_mass = 1;  // Stands if the vocabulary has one entry.
    for (std::int64_t end = row.width(); end - result.token > 1;) {
      const std::int64_t middle = result.token + (end - result.token) / 2;
      const double lower = mass_of(row, result.kept, result.token, middle);
      const double both = lower + mass_of(row, result.kept, middle, end);
      if (end - result.token == row.width()) result.kept_mass = both;
      const double share = lower / both;
      const bool goes_low = uniform < share;
      (goes_low ? end : result.token) = middle;
      uniform = lesser(goes_low ? uniform / share : (uniform - share) / (1 - share), 1 - 0x1p-53);
    }
  }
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
