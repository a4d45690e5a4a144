// How per-token losses become one loss, whatever the split over ranks and micro-batches.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>

#include "lockstep/core/detail/required.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/count_tokens.hpp"
#include "lockstep/rl/detail/aggregation/types.hpp"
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
  normalizer(const token_count& count)
      : internals_{detail::access::internals(count).on_device(), nullptr, count.basis_} {
    if (internals_.count) return;
    tokens_ = static_cast<double>(count.tokens());
    rows_ = static_cast<double>(count.rows());
  }

  template <detail::scalar_number Number>
  normalizer(Number divisor) noexcept : tokens_(real(divisor)), rows_(tokens_) {}

  /// A compile error, for a call that leaves the field out.
  template <class Lazy = void>
  normalizer(std::initializer_list<detail::left_out> /*nothing*/) noexcept {
    static_assert(detail::is_given<Lazy>,
                  "lockstep: the required field `.normalizer` is missing; give the result of "
                  "count_tokens, or a number");
  }

  /// N or S, or the number that was given. For a count on a device, it waits for the stream.
  [[nodiscard]] double divisor(aggregation mode, call_site site = call_site::here()) const {
    const bool by_tokens = mode == aggregation::token_mean;
    if (!internals_.count) return by_tokens ? tokens_ : rows_;
    detail::count_accumulator counted;
    internals_.count->download({"normalizer", site}, &counted);
    return counted.divisor(by_tokens);
  }

 private:
  friend struct detail::access;

  /// Only for a `cuda_executor`'s calls.
  explicit normalizer(detail::device_divisor number) noexcept
      : internals_{{}, number.address, detail::count_basis::number} {}

  struct source {
    std::shared_ptr<const detail::device_accumulator> count;
    const double* number;
    detail::count_basis basis;
  };
  source internals_ = {{}, nullptr, detail::count_basis::number};
  double tokens_ = 0;
  double rows_ = 0;
};

}  // namespace lockstep
