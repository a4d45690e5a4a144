// From the ranks' sums of squares to the norm and the clipping factor, on the CPU and the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/exact_sum.hpp"

namespace lockstep::detail {

/// The ranks' sums of replicated squares, as words that are merged by their maximum.
class replica_range {
 public:
  replica_range() = default;
  /// `squares` is not negative. NaN wins, since its bits compare highest.
  LOCKSTEP_FORMULA replica_range(double squares, int rank, bool has_replicas) noexcept
      : most_(bit_cast<std::int64_t>(squares)),
        least_(has_replicas ? INT64_MAX - most_ : 0),
        rank_of_most_((most_ | rank_mask) - rank),
        rank_of_least_((least_ | rank_mask) - rank) {}

  [[nodiscard]] LOCKSTEP_FORMULA double most() const noexcept { return bit_cast<double>(most_); }
  /// Among the ranks that list a replica. NaN if none does.
  [[nodiscard]] double least() const noexcept { return bit_cast<double>(INT64_MAX - least_); }
  [[nodiscard]] std::size_t rank_of_most() const noexcept {
    return to_size(~rank_of_most_ & rank_mask);
  }
  [[nodiscard]] std::size_t rank_of_least() const noexcept {
    return to_size(~rank_of_least_ & rank_mask);
  }

 private:
  /// A rank rides in a sum's last bits, so naming it costs no round.
  static constexpr std::int64_t rank_mask = (1 << 24) - 1;

  std::int64_t most_ = 0;
  std::int64_t least_ = 0;
  std::int64_t rank_of_most_ = 0;
  std::int64_t rank_of_least_ = 0;
};

/// What the ranks merge. Their replicated tensors should be equal. Taking the largest sum gives all
/// ranks one answer even if they are not.
struct norm_accumulator {
  exact_sum sums;
  replica_range maxima;

  /// Call it once, after the merge.
  LOCKSTEP_FORMULA double take_norm() noexcept {
    sums.add(maxima.most());
    return __builtin_sqrt(sums.value());
  }
};

/// A rank's sums of squares of the tensors that are not sharded.
struct unsharded_squares {
  struct {
    exact_sum replicated;
    exact_sum uncounted;
  } sums;

  LOCKSTEP_FORMULA void add_to(norm_accumulator& all, int rank, bool has_replicas) const noexcept {
    all.maxima = {__builtin_fabs(sums.replicated.value()), rank, has_replicas};
    // Or clipping would leave a NaN in one copy of a weight, and the step would not be skipped.
    const double uncounted = sums.uncounted.value();
    if (!__builtin_isfinite(uncounted)) all.sums.add(uncounted);
  }
};

LOCKSTEP_FORMULA double clipping_factor(double norm, double max_norm) noexcept {
  return norm > max_norm && __builtin_isfinite(norm) ? max_norm / norm : 1;
}

/// The two steps of `clip_gradients` that one thread takes, before the merge and after it.
struct add_unsharded {
  const unsharded_squares* own;
  norm_accumulator* all;
  int rank;
  bool has_replicas;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*at*/) const noexcept {
    own->add_to(*all, rank, has_replicas);
  }
};

struct write_norm_and_factor {
  norm_accumulator* all;
  double max_norm;
  void* norm;
  bool is_double;
  double* factor;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*at*/) const noexcept {
    const double found = all->take_norm();
    *factor = clipping_factor(found, max_norm);
    if (is_double) {
      *static_cast<double*>(norm) = found;
    } else {
      *static_cast<float*>(norm) = static_cast<float>(found);
    }
  }
};

}  // namespace lockstep::detail
