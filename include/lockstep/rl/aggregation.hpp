// How per-token losses become one loss, whatever the split over ranks and micro-batches.
#pragma once

#include <cstdint>
#include <optional>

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

/// The result of `count_tokens`, or a number that takes the place of N or S.
struct normalizer_field {
  normalizer_field(const token_count& count) noexcept
      : tokens(static_cast<double>(count.tokens())), rows(static_cast<double>(count.rows())) {}

  template <element Number>
  normalizer_field(Number divisor) noexcept : tokens(real(divisor)), rows(tokens) {}

  double tokens;
  double rows;
};

class loss_weights {
 public:
  /// `args` has the fields `normalizer`, `aggregation` and `grad_scale`.
  template <class Args>
  loss_weights(const context& call, const Args& args, const row_job& job)
      : divisor_(args.aggregation == aggregation::token_mean ? args.normalizer.tokens
                                                             : args.normalizer.rows),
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
