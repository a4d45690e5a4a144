// A user's loss as a formula: it is evaluated on dual numbers, which gives its derivative too.
#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/exec/detail/skeletons/no_lanes.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/rl/detail/custom_loss/dual.hpp"

namespace lockstep::detail {

/// The number of arguments that `Loss` takes, or 0 if it cannot be called.
template <class Loss, class... Numbers>
constexpr int arity_of() noexcept {
  if constexpr (sizeof...(Numbers) > 0 && std::is_invocable_v<const Loss&, Numbers...>) {
    return sizeof...(Numbers);
  } else if constexpr (sizeof...(Numbers) < row_params::max_inputs) {
    return arity_of<Loss, Numbers..., dual<no_lanes>>();
  } else {
    return 0;
  }
}

template <class Loss>
constexpr int checked_arity_of() noexcept {
  static_assert(arity_of<Loss>() > 0,
                "lockstep: a loss's operator() must be const, and a template over the type of its "
                "1 to 6 numbers");
  static_assert(std::is_trivially_copyable_v<Loss>,
                "lockstep: a loss is copied to kernels, so it may hold only plain values");
  return arity_of<Loss>();
}

/// With `HasSecond`, output 1 is the gradient for the one tensor that is in all of `second_slots`.
template <class Loss, bool HasSecond,
          class Slots = std::make_integer_sequence<int, checked_arity_of<Loss>()>>
struct custom_formula;

template <class Loss, bool HasSecond, int... Slots>
struct custom_formula<Loss, HasSecond, std::integer_sequence<int, Slots...>> : token_formula {
  static constexpr int arity = sizeof...(Slots);
  static constexpr int sums = 1;
  static constexpr bool flags = true;
  Loss loss;
  unsigned second_slots = 0;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using V = typename Token::lanes;
    const dual<V> result = along(1, token);
    const V grad = fma(result.tangent, grad_weight, 0.0F);
    if constexpr (HasSecond) {
      V second = 0.0F;
      if (second_slots != 0) second = fma(along(second_slots, token).tangent, grad_weight, 0.0F);
      token.flag(any_non_finite(result.value, grad, second, token.read(Slots)...));
      token.write(1, second);
    } else {
      token.flag(any_non_finite(result.value, grad, token.read(Slots)...));
    }
    token.add(0, result.value);
    token.write(0, grad);
  }

  /// The loss, and its derivative by the inputs that have a bit in `slots`.
  template <class Token>
  LOCKSTEP_FORMULA dual<typename Token::lanes> along(unsigned slots,
                                                     const Token& token) const noexcept {
    using number = dual<typename Token::lanes>;
    return loss(number(token.read(Slots), (slots >> Slots & 1U) != 0 ? 1.0F : 0.0F)...);
  }
};

}  // namespace lockstep::detail
