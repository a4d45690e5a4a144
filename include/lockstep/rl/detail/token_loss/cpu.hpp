// A loss's formula (skeletons/rows.hpp) on one token, for its gradients alone.
#pragma once

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Every lane holds the same token, so the results have the bits of a row's kernel.
template <class V>
struct single_token {
  using lanes = V;

  LOCKSTEP_INLINE V read(int slot) const noexcept { return inputs[slot]; }
  LOCKSTEP_INLINE void write(int slot, const V& x) const noexcept {
    float each[lane_count];
    x.store(each);
    (slot == 0 ? gradients.of_logprob : gradients.of_entropy) = each[0];
  }

  LOCKSTEP_INLINE void add(int /*slot*/, const V& /*x*/) const noexcept {}
  LOCKSTEP_INLINE void range(int /*slot*/, const V& /*x*/) const noexcept {}
  LOCKSTEP_INLINE void count(int /*slot*/, const typename V::mask& /*where*/) const noexcept {}
  LOCKSTEP_INLINE void flag(const typename V::mask& /*where*/) const noexcept {}

  const float* inputs;
  token_gradients& gradients;
};

struct single_token_kernel {
  template <class V, class Formula>
  static LOCKSTEP_INLINE token_gradients run(const Formula& formula, const float* inputs) {
    token_gradients gradients;
    formula(single_token<V>{inputs, gradients});
    return gradients;
  }
};

/// Only the CPU evaluates a loss between the passes over a row.
template <class Engine, class Formula>
token_gradients gradients_at_token([[maybe_unused]] const Engine& engine,
                                   [[maybe_unused]] const Formula& formula,
                                   [[maybe_unused]] const float* inputs) noexcept {
  token_gradients gradients;
  if constexpr (on_cpu<Engine>)
    gradients = run_kernel<single_token_kernel>(engine.level(), formula, inputs);
  return gradients;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
