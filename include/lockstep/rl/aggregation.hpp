// How per-token losses become one loss, whatever the split over ranks and micro-batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "lockstep/rl/count_tokens.hpp"
#include "lockstep/rl/stats.hpp"

namespace lockstep {

/// With N the step's live tokens, S its rows that have one, and n a row's own live tokens:
enum class aggregation : std::uint8_t {
  token_mean,           ///< The sum over tokens, divided by N.
  seq_mean_token_mean,  ///< The sum over rows of each row's sum / n, divided by S.
  seq_mean_token_sum,   ///< The sum over tokens, divided by S.
};

namespace detail {

LOCKSTEP_FORMULA double divisor_of(const count_accumulator& counted, aggregation mode) noexcept {
  return static_cast<double>(mode == aggregation::token_mean ? counted.sums.tokens
                                                             : counted.sums.rows);
}

}  // namespace detail

/// What a loss is divided by: the result of `count_tokens`, or a number in the place of N or S.
class normalizer {
 public:
  normalizer(const token_count& count) : internals_(detail::access::internals(count).on_device()) {
    if (internals_) return;
    tokens_ = static_cast<double>(count.tokens());
    rows_ = static_cast<double>(count.rows());
  }

  template <element Number>
  normalizer(Number divisor) noexcept : tokens_(real(divisor)), rows_(tokens_) {}

  /// For a count on a device, it waits.
  [[nodiscard]] double divisor(aggregation mode, call_site site = call_site::here()) const {
    if (!internals_) return mode == aggregation::token_mean ? tokens_ : rows_;
    detail::count_accumulator counted;
    internals_->download({"normalizer", site}, &counted);
    return detail::divisor_of(counted, mode);
  }

 private:
  friend struct detail::access;
  std::shared_ptr<const detail::device_accumulator> internals_;
  double tokens_ = 0;
  double rows_ = 0;
};

struct loss_summary : batch_counts {
  double loss = 0;
};

namespace detail {

/// Every loss's own accumulator starts with these sums and peaks, so that either can be its target.
struct loss_accumulator {
  static constexpr const char* name = "loss_stats";
  struct {
    count_sums counts;
    exact_sum loss;
  } sums;
  struct {
    first_place non_finite;
  } peaks;

  [[nodiscard]] loss_summary summary() const noexcept {
    return {sums.counts.summary(), sums.loss.value()};
  }
};

}  // namespace detail

/// The loss and the counts alone. Every loss takes it, and then spends no time on other statistics.
using loss_stats = basic_stats<detail::loss_accumulator>;

namespace detail {

/// A loss's own statistics, or `loss_stats`, or neither.
template <class Accumulator>
class loss_stats_field : public stats_field<Accumulator> {
 public:
  using stats_field<Accumulator>::stats_field;
  loss_stats_field() = default;
  loss_stats_field(loss_stats& stats) noexcept {
    static_assert(offsetof(Accumulator, sums.loss) == offsetof(loss_accumulator, sums.loss));
    this->borrow(stats);
  }
};

struct loss_weights {
  aggregation mode;
  double grad_scale;
  double divisor = 0;

  /// A row's share of the loss, from the sum over its `live` tokens.
  [[nodiscard]] LOCKSTEP_PORTABLE double share(double row_sum, std::int64_t live) const noexcept {
    const bool by_row_length = mode == aggregation::seq_mean_token_mean;
    return row_sum / (by_row_length ? divisor * static_cast<double>(live) : divisor);
  }

  /// What multiplies each token's derivative.
  [[nodiscard]] LOCKSTEP_PORTABLE float for_gradient(std::int64_t live) const noexcept {
    return static_cast<float>(share(grad_scale, live));
  }
};

[[noreturn]] LOCKSTEP_COLD void refuse_zero_normalizer(const call_info& call) {
  call.refuse("normalizer", "0 although the mask has live tokens",
              "give count_tokens the masks of all this step's micro-batches");
}

/// A *loss program* is a row program that takes `loss_weights` between its two arguments.
template <class Program>
struct weighted_program {
  using accumulator = typename Program::accumulator;
  Program program;
  loss_weights weights;

  template <class Row>
  void operator()(Row& row, accumulator& sums) const noexcept {
    program(row, weights, sums);
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Program>
void run_weighted(const call_info& call, cpu_engine& engine, const row_params& params,
                  const normalizer& by, weighted_program<Program> loss, accumulator_target target) {
  loss.weights.divisor = require_non_negative(call, "normalizer", by.divisor(loss.weights.mode));
  const std::int64_t suspects = loss.weights.divisor == 0 ? params.rows.tokens : 0;
  params.rows.for_each_token(0, suspects, [&](const row_span& row, std::int64_t column, auto) {
    if (params.mask.is_live(row, column)) refuse_zero_normalizer(call);
  });
  for_each_row(call, engine, params, loss, target);
}

/// Runs a loss program. `args` has the fields `normalizer`, `stats`, `aggregation` and
/// `grad_scale`.
template <class Engine, class Args, class Program>
void run_loss(const call_info& call, Engine& engine, const Args& args, const row_params& params,
              const Program& program) {
  const loss_weights weights{args.aggregation, require_finite(call, "grad_scale", args.grad_scale)};
  run_weighted(call, engine, params, args.normalizer, weighted_program<Program>{program, weights},
               args.stats.target(call, engine));
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail
}  // namespace lockstep
