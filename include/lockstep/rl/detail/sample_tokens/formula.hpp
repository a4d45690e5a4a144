// The mathematics of sampling. Each filter keeps the logits from some threshold up, which a search
// finds without sorting. The token is then drawn by halving the vocabulary.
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

struct logit_weights : logits_formula {
  softmax_scale scale;
  float top;
  float least;       ///< Lower logits weigh nothing.
  bool takes_equal;  ///< Else those equal to `least` weigh nothing either.

  template <class V>
  LOCKSTEP_FORMULA V weight_of(const V& logit) const noexcept {
    const V weight = term_of(logit, top, scale).weight;
    return takes_equal ? select(logit < least, 0.0F, weight) : select(logit > least, weight, 0.0F);
  }
};

struct mass_formula : logit_weights {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, weight_of(token.read(0)));
  }
};

/// `least` is the pivot. It sums the weights above that, or ones.
struct logit_sides_formula : logit_weights {
  static constexpr int sums = 1;
  static constexpr int ranges = 2;
  bool weighs;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto logit = token.read(0);
    token.add(0, weighs ? weight_of(logit) : select(logit > least, 1.0F, 0.0F));
    note_sides(token, logit, least);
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
  float top;
  float least;
  std::int64_t first;
  std::int64_t end;

  /// Calls `visit(weights, begin, end)` for the stretches of [begin, end) that have one rule each.
  template <class Visit>
  LOCKSTEP_PORTABLE void for_each_stretch(const softmax_scale& scale, std::int64_t begin,
                                          std::int64_t stop, const Visit& visit) const noexcept {
    for (std::int64_t next = 0; begin < stop; begin = next) {
      next = lesser(stop, begin < first ? first : begin < end ? end : stop);
      visit(logit_weights{{}, scale, top, least, begin >= first && begin < end}, begin, next);
    }
  }
};

struct drawn_token {
  std::int64_t token = 0;
  double logprob = 0;
  double filtered_logprob = 0;
  kept_tokens kept = {};
  double kept_mass = 0;  ///< 0 for logits that are no distribution.
};

struct sampling_program {
  softmax_scale scale;
  std::int64_t top_k;
  double top_p;
  double min_p_distance;  ///< Below the top; -inf for none.
  bool is_greedy;
  std::uint64_t seed;
  std::int64_t step;
  token_array row_ids;
  token_array steps;
  drawn_token* drawn = nullptr;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    const auto range = row.map(logit_range_formula{});
    drawn_token result;
    if (range.count[0] == 0 && range.low[0] <= range.high[0]) {
      const kept_tokens all{range.high[0], range.low[0], 0, row.width()};
      const double total = mass_of(row, all, 0, row.width());
      result.kept = filter(row, all, total);
      draw(row, result);
      const double distance =
          static_cast<double>(row.input(0, result.token)) - static_cast<double>(all.top);
      result.logprob = distance * scale.inverse - std::log(total);
      result.filtered_logprob = distance * scale.inverse - std::log(result.kept_mass);
    }
    if (row.is_leader()) drawn[row.number()] = result;
  }

  template <class Row>
  LOCKSTEP_PORTABLE double mass_of(Row& row, const kept_tokens& kept, std::int64_t begin,
                                   std::int64_t end) const noexcept {
    double mass = 0;
    kept.for_each_stretch(scale, begin, end,
                          [&](const logit_weights& weights, std::int64_t from, std::int64_t to) {
                            mass += row.map(mass_formula{weights}, from, to).sum[0];
                          });
    return mass;
  }

  template <class Row>
  LOCKSTEP_PORTABLE threshold_search search(Row& row, const kept_tokens& kept, double wanted,
                                            bool weighs) const noexcept {
    threshold_search found{kept.least, kept.top, wanted};
    while (found.is_open()) {
      const auto totals =
          row.map(logit_sides_formula{{{}, scale, kept.top, found.pivot(), false}, weighs});
      found.narrow({totals.sum[0], totals.low[0], totals.high[1]});
    }
    return found;
  }

  /// The place of the `wanted`-th last logit that equals `value`, or of the first if they are
  /// fewer.
  template <class Row>
  LOCKSTEP_PORTABLE static std::int64_t place_of_equal(Row& row, float value,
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

  template <class Row>
  LOCKSTEP_PORTABLE kept_tokens filter(Row& row, kept_tokens kept, double mass) const noexcept {
    if (is_greedy) {
      const std::int64_t first = place_of_equal(row, kept.top, row.width());
      return {kept.top, kept.top, first, first + 1};
    }
    if (top_k < row.width()) {
      kept.least = search(row, kept, static_cast<double>(top_k), false).value;
      if (top_p < 1) mass = mass_of(row, kept, 0, row.width());
    }
    if (top_p < 1) {
      const threshold_search found = search(row, kept, top_p * mass, true);
      const double each = std::exp(
          (static_cast<double>(found.value) - static_cast<double>(kept.top)) * scale.inverse);
      // Rounding must not add one to a whole number of equals.
      const double equals = std::ceil((found.wanted - found.above) / each - 1e-6);
      kept.least = found.value;
      kept.first = place_of_equal(
          row, found.value,
          static_cast<std::int64_t>(held_within(equals, 1.0, static_cast<double>(row.width()))));
    }
    const auto by_min_p = static_cast<float>(static_cast<double>(kept.top) + min_p_distance);
    return by_min_p > kept.least ? kept_tokens{kept.top, by_min_p, 0, row.width()} : kept;
  }

  /// Inverts the distribution at one uniform number. Each half is chosen by its share of its
  /// parent, so a rare token's probability keeps its digits.
  template <class Row>
  LOCKSTEP_PORTABLE void draw(Row& row, drawn_token& result) const noexcept {
    const row_span& place = row.address().row;
    const auto number_at = [&](const token_array& given) {
      return static_cast<std::uint64_t>(given.present ? given.index_at(place, 0) : 0);
    };
    double uniform = fraction_from(
        philox(number_at(row_ids), number_at(steps) + static_cast<std::uint64_t>(step), seed));
    result.kept_mass = 1;  // Of a vocabulary of one.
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
  const drawn_token* drawn;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    const drawn_token& result = drawn[row.number()];
    const auto factor = static_cast<float>(result.kept_mass == 0 ? 0 : 1 / result.kept_mass);
    result.kept.for_each_stretch(
        scale, 0, row.width(),
        [&](const logit_weights& weights, std::int64_t begin, std::int64_t end) {
          row.map(probability_formula{weights, factor}, begin, end);
        });
  }
};

}  // namespace lockstep::detail
