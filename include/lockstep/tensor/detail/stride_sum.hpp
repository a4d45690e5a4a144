// Whether whole steps along some axes can add up to a given offset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

/// A sum of terms stride * x, each x from 0 to its own limit. The greatest sum must fit 64 bits.
///
/// The search takes no memory. For slices and permutations of one array it tries a few values of
/// each x. Only unrelated strides make it walk along an axis.
class stride_sum {
 public:
  void add(std::uint64_t stride, std::uint64_t limit) noexcept {
    if (stride == 0 || limit == 0) return;
    std::size_t at = 0;
    while (at < count_ && terms_[at].stride < stride) ++at;
    if (at < count_ && terms_[at].stride == stride) {
      terms_[at].limit += limit;
      return;
    }
    for (std::size_t i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
    terms_[at] = {stride, limit, 0, 0};
  }

  [[nodiscard]] bool can_equal(std::uint64_t target) noexcept {
    dense_ = 0;
    std::uint64_t reach = 0;
    std::uint64_t divisor = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      term& next = terms_[i];
      const bool is_dense = dense_ == i && next.stride <= reach + 1;
      next.finer_reach = reach;
      reach += next.stride * next.limit;
      if (is_dense) ++dense_;
      if (!is_dense) next.divisor = divisor = std::gcd(divisor, next.stride);
    }
    dense_reach_ = dense_ == count_ ? reach : terms_[dense_].finer_reach;
    return first_terms_can_equal(count_, target);
  }

 private:
  struct term {
    std::uint64_t stride;
    std::uint64_t limit;
    std::uint64_t finer_reach;  ///< The greatest sum of the terms before it.
    std::uint64_t divisor;      ///< Of its stride and the finer ones, but for the dense ones.
  };

  // NOLINTNEXTLINE(misc-no-recursion): one level for each term.
  [[nodiscard]] bool first_terms_can_equal(std::size_t count, std::uint64_t target) const noexcept {
    if (count == dense_) return target <= dense_reach_;
    const term& last = terms_[count - 1];
    if (target % last.divisor > dense_reach_) return false;
    for (std::uint64_t x = lesser(last.limit, target / last.stride) + 1; x-- > 0;) {
      const std::uint64_t rest = target - x * last.stride;
      if (rest > last.finer_reach) break;
      if (first_terms_can_equal(count - 1, rest)) return true;
    }
    return false;
  }

  /// By rising stride. Two views have 8 axes each, and their elements' bytes.
  term terms_[17] = {};
  std::size_t count_ = 0;
  std::size_t dense_ = 0;  ///< So many of the first terms give every sum from 0 to `dense_reach_`.
  std::uint64_t dense_reach_ = 0;
};

}  // namespace lockstep::detail
