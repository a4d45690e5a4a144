// The mathematics of the KL estimators, and of their derivatives.
#pragma once

#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/kl_estimator.hpp"

namespace lockstep::detail {

template <class V>
struct kl_term {
  V value;
  V derivative;  ///< With respect to the policy's log-prob.
};

/// An estimator and its clamps, as a function of d = logprob - ref_logprob.
struct kl_estimate {
  kl_estimator estimator;
  float log_ratio_clamp;
  float kl_clamp;

  template <class V>
  LOCKSTEP_FORMULA kl_term<V> operator()(const V& d) const noexcept {
    kl_term<V> term{d, 1.0F};
    if (estimator == kl_estimator::abs) {
      term = {abs(d), select(d > 0.0F, 1.0F, select(d < 0.0F, -1.0F, d))};
    } else if (estimator == kl_estimator::k2) {
      term = {d * d * 0.5F, d};
    } else if (estimator == kl_estimator::k3 || estimator == kl_estimator::k3_with_k2_gradient) {
      const V bounded = clamp<V>(d, -log_ratio_clamp, log_ratio_clamp);
      const exp_terms<V> inverse_ratio = exp_with_excess(-bounded);
      const V derivative =
          select(abs(d) < 1.0F, bounded - inverse_ratio.excess, 1.0F - inverse_ratio.value);
      term = {inverse_ratio.excess, select(abs(d) > log_ratio_clamp, 0.0F, derivative)};
    }
    return {clamp<V>(term.value, -kl_clamp, kl_clamp),
            estimator > kl_estimator::k3
                ? d
                : select(abs(term.value) > kl_clamp, 0.0F, term.derivative)};
  }
};

struct kl_formula : token_formula {
  kl_estimate estimate;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto term = estimate(token.read(0) - token.read(1));
    token.write(0, term.value);
    token.write(1, term.derivative);
  }
};

}  // namespace lockstep::detail
