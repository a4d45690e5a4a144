// The mathematics of AdamW and of its norm, for the CPU and the GPU. Each operation is rounded as
// it is written, so both give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/core/half.hpp"
#include "lockstep/reduce/detail/norm/formula.hpp"
#include "lockstep/train/detail/flat_parameters/types.hpp"

namespace lockstep::detail {

/// A block's squares go to this many float sums in turn, which are then folded in halves.
inline constexpr int sums_for_block = 128;

/// The sum of a block's squares. `sum_of(scale)` gives that of its scaled elements, in float.
#if defined(__NVCC__)
#pragma nv_exec_check_disable  // On the CPU, `sum_of` is a host function.
#endif
template <class Sum>
LOCKSTEP_FORMULA double squares_of_block(const Sum& sum_of) noexcept {
  const float plain = sum_of(1.0F);
  if (plain > 1e-28F && plain < 1e38F) return plain;
  // Near either end of float's range, the squares have vanished or overflowed.
  return plain < 1 ? sum_of(0x1p100F) * 0x1p-200 : sum_of(0x1p-70F) * 0x1p140;
}

/// What the ranks add up before a step.
struct step_accumulator {
  struct {
    exact_sum squares;
    std::int64_t faults = 0;  ///< The ranks whose device has noted one.
  } sums;
};

/// What every element of a step is updated with.
struct adamw_factors {
  float gradient_factor;  ///< It undoes the loss scale, and clips.
  float learning_rate;
  float step_size;        ///< The learning rate over the first moment's bias correction.
  float root_correction;  ///< One over the root of the second moment's.
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float eps;
  bool skips;  ///< If so, the others are stale.
};

/// What the optimizer keeps in the executor's memory, beside its tensors.
struct adamw_record {
  adamw_factors factors;
  std::int64_t steps;
  std::int64_t skipped_steps;
  double norm;
};

/// 1 - base^count, by squaring, since `pow` differs between libraries.
LOCKSTEP_FORMULA double one_minus_power(double base, std::int64_t count) noexcept {
  // From 1 - a and 1 - b to 1 - ab, with no cancellation.
  const auto join = [](double a, double b) { return __builtin_fma(a, 1 - b, b); };
  double result = 0;
  for (double square = 1 - base; count > 0; count /= 2, square = join(square, square)) {
    if (count % 2 != 0) result = join(square, result);
  }
  return result;
}

struct adamw_settings {
  double beta1;
  double beta2;
  double eps;
  double max_norm;
};

/// One thread decides about the step, from the merged sums.
struct plan_step {
  const step_accumulator* all;
  adamw_record* record;
  adamw_settings settings;
  double learning_rate;
  double loss_scale;

  LOCKSTEP_FORMULA void operator()(std::int64_t /*at*/) const noexcept {
    const double norm = __builtin_sqrt(all->sums.squares.value()) / loss_scale;
    const double clipping = clipping_factor(norm, settings.max_norm);
    record->norm = norm;
    // An infinite second moment would stop its weight for good.
    if (all->sums.faults != 0 || !(norm * clipping < __builtin_sqrt(largest_float))) {
      record->factors.skips = true;
      ++record->skipped_steps;
      return;
    }
    const std::int64_t step = ++record->steps;
    const auto rounded = [](double value) { return static_cast<float>(value); };
    record->factors = {rounded(clipping / loss_scale),
                       rounded(learning_rate),
                       rounded(learning_rate / one_minus_power(settings.beta1, step)),
                       rounded(1 / __builtin_sqrt(one_minus_power(settings.beta2, step))),
                       rounded(1 - settings.beta1),
                       rounded(settings.beta2),
                       rounded(1 - settings.beta2),
                       rounded(settings.eps),
                       false};
  }
};

/// A master that no longer rounds to its weight gives way to it: someone has changed the weight.
template <class V>
LOCKSTEP_FORMULA V current_master(const V& master_weight, const V& rounded,
                                  const V& weight) noexcept {
  return select(rounded != weight, weight, master_weight);
}

/// Updates both moments, and returns the new master. Zeros stay zeros, so padding needs no care.
template <class V>
LOCKSTEP_FORMULA V adamw_update(const adamw_factors& with, float weight_decay, const V& reduced,
                                const V& master_weight, V& exp_avg, V& exp_avg_sq) noexcept {
  const V gradient = reduced * V(with.gradient_factor);
  exp_avg = fma(gradient - exp_avg, V(with.one_minus_beta1), exp_avg);
  exp_avg_sq = fma(gradient * V(with.one_minus_beta2), gradient, exp_avg_sq * V(with.beta2));
  const V divisor = fma(square_root(exp_avg_sq), V(with.root_correction), V(with.eps));
  // The decay joins the step before the weight is rounded: in float, 1 - 1e-6 * 0.01 is 1.
  const V decay = V(with.learning_rate) * V(weight_decay);
  // An infinite weight, such as a bias that bans a token, must not become NaN.
  const V finite = select(abs(master_weight) > V(largest_float), V(0.0F), master_weight);
  return master_weight - fma(decay, finite, exp_avg / divisor * V(with.step_size));
}

/// Where one block of the shard has its weights.
struct weight_block {
  std::byte* weights;
  float* masters;  ///< For f32, the weights.
  float weight_decay;
  dtype type;
};

/// A rank's shard, in the executor's memory. The three arrays have the shard's order.
struct adamw_shard {
  std::int64_t block_count;
  const weight_block* blocks;
  const float* gradients;
  float* exp_avg;
  float* exp_avg_sq;
  adamw_record* record;
};

/// Stores what `current_master` would give, for each element of the shard.
struct refresh_masters {
  const weight_block* blocks;

  LOCKSTEP_FORMULA void operator()(std::int64_t at) const noexcept {
    const weight_block& block = blocks[at / block_elements];
    if (block.type == dtype::bf16) refresh<bf16>(block, at % block_elements);
    if (block.type == dtype::f16) refresh<f16>(block, at % block_elements);
  }

  template <class T>
  static LOCKSTEP_FORMULA void refresh(const weight_block& block, std::int64_t at) noexcept {
    const float weight = reinterpret_cast<const T*>(block.weights)[at];
    if (float{T(block.masters[at])} != weight) block.masters[at] = weight;
  }
};

}  // namespace lockstep::detail
