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

template <class Loss, class Slots>
struct custom_formula;

template <class Loss, int... Slots>
struct custom_formula<Loss, std::integer_sequence<int, Slots...>> : token_formula {
  static constexpr int sums = 1;
  static constexpr bool flags = true;
  Loss loss;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using number = dual<typename Token::lanes>;
    const number result = loss(number(token.read(Slots), Slots == 0 ? 1.0F : 0.0F)...);
    const auto grad = fma(result.tangent, grad_weight, 0.0F);
    token.flag(any_non_finite(result.value, grad, token.read(Slots)...));
    token.add(0, result.value);
    token.write(0, grad);
  }
};

}  // namespace lockstep::detail
