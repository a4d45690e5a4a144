// Sampled estimates of the KL divergence from the policy to the reference.
#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/math/exp.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

/// With d = logprob - ref_logprob, for tokens drawn from the policy:
enum class kl_estimator : std::uint8_t {
  k1,                   ///< d
  abs,                  ///< |d|
  k2,                   ///< d^2 / 2
  k3,                   ///< exp(-d) - 1 + d
  k1_with_k2_gradient,  ///< Only k2's gradient has the expectation of the true KL's.
  k3_with_k2_gradient,
};

namespace detail {

template <class V>
struct kl_term {
  V value;
  V derivative;  ///< With respect to the policy's log-prob.
};

struct kl_estimate {
  kl_estimator estimator;
  float log_ratio_clamp;
  float kl_clamp;

  template <class Args>
  static kl_estimate from(const call_info& call, const Args& args) {
    return {args.estimator, require_exponent_limit(call, args.log_ratio_clamp),
            require_limit(call, "kl_clamp", args.kl_clamp)};
  }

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

}  // namespace detail

template <class Space = host>
struct token_kl_args {
  token_input<Space> logprobs;
  token_input<Space> ref_logprobs;
  mask_input<Space> mask;
  token_output<Space> kl;
  /// Each token's own derivative with respect to its log-prob.
  optional_operand<token_output<Space>> grad = {};
  kl_estimator estimator = kl_estimator::k1;
  /// For k3 only: bounds d on both sides, so that exp cannot overflow. It is never more than 80.
  std::optional<real> log_ratio_clamp = 20;
  std::optional<real> kl_clamp = {};  ///< Bounds the estimate on both sides.
};

inline namespace LOCKSTEP_BUILD {

/// Each token's KL estimate, and its derivative.
///
///   logprobs, ref_logprobs, mask (batch, seq) -> kl, grad (batch, seq)
///
/// Masked positions get 0. Where a clamp bites, the derivative is 0. A live NaN stays NaN in `kl`.
template <executor Exec>
void token_kl(Exec& exec, const token_kl_args<detail::space_of<Exec>>& args,
              call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"token_kl", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array logprobs = check.take("logprobs", args.logprobs);
  const row_params params{check.rows(),
                          check.take("mask", args.mask),
                          {logprobs, check.take("ref_logprobs", args.ref_logprobs)},
                          {check.take("kl", args.kl), check.take("grad", args.grad)}};
  const kl_formula formula{{}, kl_estimate::from(call, args)};
  for_each_row(call, engine_of(exec), params, map_program<kl_formula>{formula});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
