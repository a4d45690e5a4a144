// The mathematics of log-probs and entropy. With y = z / temperature and L = log(sum(exp(y))):
//
//   log p_j = y_j - L        H = -sum(p_j * log p_j)
//   d log p_a / d z_j = ([j = a] - p_j) / temperature
//   d H / d z_j = -p_j * (log p_j + H) / temperature
#pragma once

#include <cmath>

#include "lockstep/exec/detail/math/exp.hpp"

namespace lockstep::detail {

/// A temperature, in the forms that the formulas use.
struct softmax_scale {
  softmax_scale() = default;
  explicit softmax_scale(double temperature) noexcept
      : inverse(1 / temperature),
        to_base_two(static_cast<float>(log2_of_e / temperature)),
        cutoff(static_cast<float>(-64 * temperature)) {}

  double inverse;
  float to_base_two;
  /// A logit this far below the maximum has a probability under 2e-28. Clamping there handles -inf,
  /// and keeps every product a normal number.
  float cutoff;
};

LOCKSTEP_LAZY
softmax_scale require_temperature(const call_info& call, double temperature, const char* if_zero) {
  if (!(temperature >= 1e-12 && temperature <= 1e12)) {
    call.refuse("temperature", text(temperature),
                text("give a number from 1e-12 to 1e12; ", if_zero));
  }
  return softmax_scale(temperature);
}

template <class V>
struct softmax_term {
  V shifted;  ///< z - max_logit, no lower than the cutoff.
  V weight;   ///< exp(shifted / temperature)
};

template <class V>
LOCKSTEP_FORMULA V shifted_logit(const V& logit, float max_logit,
                                 const softmax_scale& scale) noexcept {
  return max(scale.cutoff, logit - max_logit);
}

template <class V>
LOCKSTEP_FORMULA softmax_term<V> term_of(const V& logit, float max_logit,
                                         const softmax_scale& scale) noexcept {
  const V shifted = shifted_logit(logit, max_logit, scale);
  return {shifted, exp2_of_product(shifted, V(scale.to_base_two))};
}

/// The state of an online softmax over any part of a row. Lanes, blocks and shards all use `merge`.
struct softmax_sums {
  /// The largest logit. It starts finite, so that a part that is all -inf gives no NaN.
  float max_logit = static_cast<float>(-largest_float);
  double total = 0;     ///< The sum of the terms' weights.
  double weighted = 0;  ///< The sum of weight * shifted, for the entropy.

  LOCKSTEP_PORTABLE void merge(softmax_sums other, const softmax_scale& scale) noexcept {
    if (other.max_logit > max_logit) {
      const softmax_sums lower = *this;
      *this = other;
      other = lower;
    }
    if (other.total == 0) return;
    const double gap = static_cast<double>(other.max_logit) - static_cast<double>(max_logit);
    const double rescale = gap == 0 ? 1 : std::exp(gap * scale.inverse);
    total += rescale * other.total;
    weighted += rescale * (other.weighted + gap * other.total);
  }
};

/// What a range of a token's logits contributes to its log-prob and entropy.
struct softmax_partial {
  softmax_sums sums;
  float target_logit = 0;   ///< 0 if the target's column is outside the range.
  std::int32_t token = -1;  ///< The target's low 31 bits, or -1 if it is masked.

  LOCKSTEP_PORTABLE void merge(const softmax_partial& other, const softmax_scale& scale) noexcept {
    sums.merge(other.sums, scale);
    target_logit += other.target_logit;
    token = other.token;
  }
};

/// A whole row's distribution: log p_j = (z_j - pivot) / temperature - offset.
/// All is NaN for a row that holds NaN or +inf, or only -inf.
struct row_distribution {
  float pivot;
  double offset;
  float entropy;

  LOCKSTEP_PORTABLE static row_distribution from_sums(const softmax_sums& sums,
                                                      const softmax_scale& scale) noexcept {
    // The largest logit has weight 1, so a smaller total means that no logit was finite.
    const double log_total = sums.total > 0.5 ? std::log(sums.total) : not_a_number;
    const double entropy = log_total - scale.inverse * sums.weighted / sums.total;
    constexpr double left_by_cutoff = 1e-18;
    return {sums.max_logit, log_total,
            entropy < left_by_cutoff ? 0.0F : static_cast<float>(entropy)};
  }

  /// Whether a saved log-sum-exp still holds the digits that `from_saved` needs.
  LOCKSTEP_PORTABLE static bool can_restore(double logsumexp) noexcept {
    return std::abs(logsumexp) < 1e6;
  }

  LOCKSTEP_PORTABLE static row_distribution from_saved(double logsumexp, float entropy,
                                                       const softmax_scale& scale) noexcept {
    const auto pivot = static_cast<float>(logsumexp / scale.inverse);
    return {pivot, logsumexp - static_cast<double>(pivot) * scale.inverse, entropy};
  }

  [[nodiscard]] LOCKSTEP_PORTABLE double logsumexp(const softmax_scale& scale) const noexcept {
    return static_cast<double>(pivot) * scale.inverse + offset;
  }

  [[nodiscard]] LOCKSTEP_PORTABLE double logprob(float logit,
                                                 const softmax_scale& scale) const noexcept {
    return (static_cast<double>(logit) - static_cast<double>(pivot)) * scale.inverse - offset;
  }
};

/// The gradient of g * log p_a + h * H with respect to a row's logits.
class logits_gradient {
 public:
  logits_gradient() = default;
  LOCKSTEP_PORTABLE logits_gradient(const row_distribution& row, const softmax_scale& scale,
                                    double g, double h, float target_logit) noexcept
      : scale_(scale), pivot_(row.pivot) {
    const double entropy = row.entropy;
    const double factor = -std::exp(-row.offset) * scale.inverse;
    constant_ = coefficient(factor * (g + h * (entropy - row.offset)));
    slope_ = coefficient(factor * h * scale.inverse);
    const double logprob = row.logprob(target_logit, scale);
    const double p = std::exp(logprob);
    const double from_entropy = p == 0 ? 0 : h * p * (logprob + entropy);
    at_target_ = static_cast<float>((-g * std::expm1(logprob) - from_entropy) * scale.inverse);
  }

  /// The gradient at any logit but the target's.
  template <class V>
  LOCKSTEP_FORMULA V non_target(const V& logit) const noexcept {
    const softmax_term<V> term = term_of(logit, pivot_, scale_);
    return weigh(term.shifted, term.weight);
  }

  /// The same gradient, rescaled for cached weights that are relative to `logit`.
  [[nodiscard]] logits_gradient for_weights_relative_to(float logit) const noexcept {
    const double gap = static_cast<double>(logit) - static_cast<double>(pivot_);
    const double factor = gap < scale_.cutoff ? 0 : std::exp(gap * scale_.inverse);
    logits_gradient scaled = *this;
    scaled.constant_ = coefficient(factor * constant_);
    scaled.slope_ = coefficient(factor * slope_);
    return scaled;
  }

  // The same in steps, for a kernel that has its own way to the weights.
  template <class V>
  LOCKSTEP_FORMULA V shifted(const V& logit) const noexcept {
    return shifted_logit(logit, pivot_, scale_);
  }
  template <class V>
  LOCKSTEP_FORMULA V weigh(const V& shifted, const V& weight) const noexcept {
    return select(shifted != scale_.cutoff, weight, 0.0F) * fma(shifted, slope_, constant_);
  }
  [[nodiscard]] const softmax_scale& scale() const noexcept { return scale_; }

  [[nodiscard]] LOCKSTEP_PORTABLE float at_target() const noexcept { return at_target_; }

 private:
  /// Drops a NaN's payload, which rounding the result to bf16 could carry into the sign.
  LOCKSTEP_PORTABLE static float coefficient(double value) noexcept {
    return static_cast<float>(std::isnan(value) ? not_a_number : value);
  }

  softmax_scale scale_;
  float pivot_;
  float constant_;
  float slope_;
  float at_target_;
};

}  // namespace lockstep::detail
