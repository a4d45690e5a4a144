// Further ways in which trainers weigh tokens or leave them out. Each gives `policy_loss` weights.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/exec/detail/math/threshold_search.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/rl/row_values.hpp"

namespace lockstep {

template <class Space = host>
struct normalize_weights_args {
  token_input<Space> weights;
  mask_input<Space> mask;
  token_output<Space> out;  ///< It may be `weights`.
  /// Take the mean over rows of each row's mean, for weights of sequences.
  flag mean_of_rows = false;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

template <class Space = host>
struct drop_stale_rows_args {
  token_input<Space> logprobs;
  token_input<Space> rollout_logprobs;
  row_input<Space> advantages;
  mask_input<Space> mask;
  optional_operand<token_input<Space>> weights = {};  ///< By default 1.
  token_output<Space> out;
  real limit;
};

template <class Space = host>
struct keep_above_quantile_args {
  token_input<Space> values;  ///< Such as the entropy.
  mask_input<Space> mask;
  optional_operand<token_input<Space>> weights = {};  ///< By default 1.
  token_output<Space> out;
  real quantile;                ///< 0.8 keeps the top fifth.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail {

struct mean_accumulator {
  struct {
    exact_sum sum;
    std::int64_t count = 0;
  } sums;
};

struct mean_program {
  using accumulator = mean_accumulator;
  bool mean_of_rows;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const double sum = row.map(sum_formula{}).sum[0];
    if (!row.is_leader()) return;
    all.sums.sum.add(mean_of(sum, mean_of_rows ? row.live() : 1));
    all.sums.count += mean_of_rows ? 1 : row.live();
  }
};

struct inverse_mean {
  LOCKSTEP_PORTABLE float operator()(const mean_accumulator& all) const noexcept {
    const double mean = mean_of(all.sums.sum.value(), all.sums.count);
    return mean == 0 ? 1.0F : static_cast<float>(1 / mean);
  }
};

/// A factor times a token's weight, or 0 where input 0 is below `least`.
struct reweigh_formula : token_formula {
  int weights;  ///< Their input, or negative for weights of 1.
  float factor = 1;
  float least = static_cast<float>(-infinity);

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const V weight = weights < 0 || factor == 0 ? V(factor) : token.read(weights) * factor;
    token.write(0, select(token.read(0) < least, 0.0F, weight));
  }
};

struct rescale_program {
  using accumulator = no_accumulator;
  const float* factor;  ///< In the engine's memory.

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    row.map(reweigh_formula{{}, 0, *factor});
  }
};

struct stale_rows_program {
  using accumulator = no_accumulator;
  token_array advantages;
  int weights;
  double limit;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    const double drift = mean_of(row.map(difference_formula{}).sum[0], row.live());
    const bool is_stale = advantages.real_at(row.place(), 0) < 0 && drift > limit;
    row.map(reweigh_formula{{}, weights, is_stale ? 0.0F : 1.0F});
  }
};

struct sides_accumulator {
  struct {
    std::int64_t above = 0;
  } sums;
  struct {
    float_range above;
    float_range rest;
  } peaks;
};

/// Over the finite values.
struct sides_formula : token_formula {
  static constexpr int counts = 1;
  static constexpr int ranges = 2;
  float pivot;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto raw = token.read(0);
    const auto value = select(any_non_finite(raw), static_cast<float>(not_a_number), raw);
    token.count(0, value > pivot);
    note_sides(token, value, pivot);
  }
};

struct sides_program {
  using accumulator = sides_accumulator;
  float pivot;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& all) const noexcept {
    const auto totals = row.map(sides_formula{{}, pivot});
    if (!row.is_leader()) return;
    all.sums.above += totals.count[0];
    all.peaks.above.include(totals.low[0], totals.high[0]);
    all.peaks.rest.include(totals.low[1], totals.high[1]);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Divides weights by their mean over all ranks, unless that is 0. One collective.
///
///   weights, mask (batch, seq) -> out (batch, seq)
template <executor Exec>
void normalize_weights(Exec& exec, communicator& comm,
                       const normalize_weights_args<detail::space_of<Exec>>& args,
                       call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"normalize_weights", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    const token_array weights = check.take("weights", args.weights);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {weights},
                            {check.take("out", args.out)},
                            span_memo::reuse};
    coll.begin(
        call_terms{.label = args.label, .reduction = args.mean_of_rows ? "mean_of_rows" : ""});
    stored_accumulator<mean_accumulator> sums(call, engine);
    for_each_row(call, engine, {params.rows, params.mask, params.inputs, {}, span_memo::keep},
                 mean_program{args.mean_of_rows}, sums.target());
    all_reduce_kept(coll, engine, sums);
    auto* const factor = engine.template spare<float>();
    derive_into<mean_accumulator>(call, engine, sums.words(), inverse_mean{}, factor);
    for_each_row(call, engine, params, rescale_program{factor});
  });
}

/// Gives 0 to each row whose advantage is negative and whose mean of rollout_logprob - logprob is
/// above `limit`, and to the others their `weights`. It does not communicate.
///
///   logprobs, rollout_logprobs, mask, weights (batch, seq), advantages (batch) -> out (batch, seq)
template <executor Exec>
void drop_stale_rows(Exec& exec, const drop_stale_rows_args<detail::space_of<Exec>>& args,
                     call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"drop_stale_rows", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{check.rows(),
                          check.take("mask", args.mask),
                          {check.take("rollout_logprobs", args.rollout_logprobs), logprobs,
                           check.take("weights", args.weights)},
                          {check.take("out", args.out)}};
  for_each_row(
      call, engine_of(exec), params,
      stale_rows_program{check.take("advantages", args.advantages), args.weights.present ? 2 : -1,
                         require_finite(call, "limit", args.limit)});
}

/// Gives 0 to the tokens whose value is below the quantile of all ranks' finite live values, and to
/// the others their `weights`. Returns the least value kept, or 0 if there are none.
///
///   values, mask, weights (batch, seq) -> out (batch, seq)
///
/// One collective, of some dozens of small rounds. It waits for a device in each.
template <executor Exec>
double keep_above_quantile(Exec& exec, communicator& comm,
                           const keep_above_quantile_args<detail::space_of<Exec>>& args,
                           call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"keep_above_quantile", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    const double quantile = require_fraction(call, "quantile", args.quantile);
    row_checker check(call, engine.probe());
    const token_array values = check.take("values", args.values);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {values, check.take("weights", args.weights)},
                            {check.take("out", args.out)}};
    const std::string remark = text("quantile=", quantile);
    coll.begin(call_terms{.label = args.label, .remark = remark});
    const auto accumulator_at = [&](float pivot) {
      stored_accumulator<sides_accumulator> own(call, engine);
      for_each_row(call, engine, {params.rows, params.mask, {values}}, sides_program{pivot},
                   own.target());
      sides_accumulator all = own.read(call);
      all_reduce_accumulator(coll, all);
      return all;
    };
    const sides_accumulator whole = accumulator_at(static_cast<float>(-infinity));
    // A quantile between two values keeps the upper one. Its place counts from the least.
    const auto count = static_cast<double>(whole.sums.above);
    const double place = std::ceil(quantile * (count - 1) * (1 - 1e-15));
    threshold_search search{static_cast<float>(whole.peaks.above.low()),
                            static_cast<float>(whole.peaks.above.high()), count - place};
    while (search.is_open()) {
      const sides_accumulator sides = accumulator_at(search.pivot());
      search.narrow({static_cast<double>(sides.sums.above),
                     static_cast<float>(sides.peaks.above.low()),
                     static_cast<float>(sides.peaks.rest.high())});
    }
    const float least = search.value;
    for_each_row(call, engine, params,
                 map_program<reweigh_formula>{{{}, args.weights.present ? 1 : -1, 1, least}});
    return double{least};
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
