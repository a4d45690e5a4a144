// How per-token losses become one loss, whatever the split over ranks and micro-batches.
#pragma once

#include <cstdint>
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

/// What a loss is divided by: the result of `count_tokens`, or a number in the place of N or S.
class normalizer {
 public:
  normalizer(const token_count& count) noexcept
      : tokens_(static_cast<double>(count.tokens())), rows_(static_cast<double>(count.rows())) {}

  template <element Number>
  normalizer(Number divisor) noexcept : tokens_(real(divisor)), rows_(tokens_) {}

  [[nodiscard]] double divisor(aggregation mode) const noexcept {
    return mode == aggregation::token_mean ? tokens_ : rows_;
  }

 private:
  double tokens_;
  double rows_;
};

struct loss_summary : batch_counts {
  double loss = 0;
};

namespace detail {

struct loss_tally {
  static constexpr std::string_view name = "loss_stats";
  struct {
    batch_counts counts;
    exact_sum loss;
  } sums;

  [[nodiscard]] loss_summary summary() const noexcept { return {sums.counts, sums.loss.value()}; }
};

}  // namespace detail

/// The loss and the counts alone. Every loss takes it, and then spends no time on other statistics.
using loss_stats = basic_stats<detail::loss_tally>;

namespace detail {

/// A loss's own statistics, or `loss_stats`, or neither.
template <class Tally>
class loss_stats_field : public stats_field<Tally> {
 public:
  using stats_field<Tally>::stats_field;
  loss_stats_field() = default;
  loss_stats_field(loss_stats& stats) noexcept : loss_only_(&access::internals(stats)) {}

  template <class Body>
  void with_tally(const Body& body) const {
    stats_field<Tally>::with_tally([&](Tally& tally) {
      body(tally);
      if (loss_only_ == nullptr) return;
      const loss_tally part{{tally.sums.counts, tally.sums.loss}};
      merge_tally(layout_of_tally<loss_tally>(), loss_only_, &part);
    });
  }

 private:
  loss_tally* loss_only_ = nullptr;
};

class loss_weights {
 public:
  /// `args` has the fields `normalizer`, `aggregation` and `grad_scale`.
  template <class Args>
  loss_weights(const context& call, const Args& args, const row_job& job)
      : divisor_(args.normalizer.divisor(args.aggregation)),
        grad_scale_(require_finite(call, "grad_scale", args.grad_scale)),
        by_row_length_(args.aggregation == aggregation::seq_mean_token_mean) {
    if (require_non_negative(call, "normalizer", divisor_) > 0) return;
    job.rows.for_each_token(
        0, job.rows.tokens, [&](const row_span& row, std::int64_t column, auto) {
          if (!job.mask.is_live(row, column)) return;
          call.refuse("normalizer", "0 although the mask has live tokens",
                      "give count_tokens the masks of all this step's micro-batches");
        });
  }

  /// A row's share of the loss, from the sum over its `live` tokens.
  [[nodiscard]] double share(double row_sum, std::int64_t live) const noexcept {
    return row_sum / (by_row_length_ ? divisor_ * static_cast<double>(live) : divisor_);
  }

  /// What multiplies each token's derivative.
  [[nodiscard]] float for_gradient(std::int64_t live) const noexcept {
    return static_cast<float>(share(grad_scale_, live));
  }

 private:
  double divisor_;
  double grad_scale_;
  bool by_row_length_;
};

inline namespace LOCKSTEP_BUILD {

/// Runs `program(row, weights, tally)` on each row of a loss whose `args` also have `stats`.
template <class Engine, class Args, class Program>
void run_loss(const context& call, Engine& engine, const Args& args, const row_job& job,
              const Program& program) {
  const loss_weights weights(call, args, job);
  args.stats.with_tally([&](auto& tally) {
    for_each_row(
        call, engine, job, [&](auto& row, auto& mine) { program(row, weights, mine); }, tally);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail
}  // namespace lockstep
