// A user's own per-token loss, with the masking, normalisation and executors of the built-in ones.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "lockstep/exec/detail/skeletons/no_lanes.hpp"
#include "lockstep/rl/aggregation.hpp"
#include "lockstep/rl/detail/custom_loss/dual.hpp"

namespace lockstep {
namespace detail {

template <class Space>
using further_input = optional_operand<field<Space, holds::reals, per::token_or_row, use::read>>;

}  // namespace detail

template <class Space = host>
struct custom_loss_args {
  token_input<Space> input;  ///< The functor's first argument, and what `grad` is for.
  /// Its other arguments, in order. Each has a value for each token, or one for each row.
  detail::further_input<Space> others[detail::row_params::most_inputs - 1] = {};
  mask_input<Space> mask;
  lockstep::normalizer normalizer;  ///< From `count_tokens`, or a number to divide by.
  optional_operand<token_output<Space>> grad = {};
  detail::stats_field<detail::loss_accumulator> stats = {};
  lockstep::aggregation aggregation = lockstep::aggregation::token_mean;
  real grad_scale = 1;  ///< Multiplies `grad`, and not the loss.
};

namespace detail {

/// How many numbers `Loss` takes, or 0.
template <class Loss, class... Numbers>
constexpr int arity_of() noexcept {
  if constexpr (sizeof...(Numbers) > 0 && std::is_invocable_v<const Loss&, Numbers...>) {
    return sizeof...(Numbers);
  } else if constexpr (sizeof...(Numbers) < row_params::most_inputs) {
    return arity_of<Loss, Numbers..., dual<no_lanes>>();
  } else {
    return 0;
  }
}

template <class Loss, int... Slots>
struct custom_formula : token_formula {
  static constexpr int sums = 1;
  static constexpr bool flags = true;
  Loss loss;
  float grad_weight;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    using number = dual<typename Token::lanes>;
    const number result = loss(number(token.read(Slots), Slots == 0 ? 1.0F : 0.0F)...);
    token.flag(any_non_finite(result.value, result.slope, token.read(Slots)...));
    token.add(0, result.value);
    token.write(0, fma(result.slope, grad_weight, 0.0F));
  }
};

template <class Loss, class Slots>
struct custom_program;

template <class Loss, int... Slots>
struct custom_program<Loss, std::integer_sequence<int, Slots...>> {
  using accumulator = loss_accumulator;
  Loss loss;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, const loss_weights& weights,
                                    accumulator& all) const noexcept {
    const auto totals =
        row.map(custom_formula<Loss, Slots...>{{}, loss, weights.for_gradient(row.live())});
    if (!row.is_leader()) return;
    all.sums.loss.add(weights.share(totals.sum[0], row.live()));
    count_row(all, row, totals.flagged);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// The loss `loss(input, others...)` of each live token, for one micro-batch, and its gradient.
///
///   input, mask (batch, seq), others (batch, seq) or (batch) -> grad (batch, seq)
///
/// `loss` is a trivially copyable object whose `LOCKSTEP_PORTABLE` call is a template over the type
/// of its one to six numbers; see docs/custom-loss.md. This adds its share of the step's loss to
/// `stats`, where a token whose loss or derivative is not finite counts as non-finite too. It does
/// not communicate. `grad` may be an input.
template <executor Exec, class Loss>
void custom_loss(Exec& exec, const Loss& loss, const custom_loss_args<detail::space_of<Exec>>& args,
                 call_site site = call_site::here()) {
  using namespace detail;
  constexpr int arity = arity_of<Loss>();
  static_assert(arity > 0,
                "lockstep: a loss's operator() must be const, and a template over the type of its "
                "1 to 6 numbers");
  static_assert(std::is_trivially_copyable_v<Loss>,
                "lockstep: a loss is copied to kernels, so it may hold only plain values");
  const call_info call{"custom_loss", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array input = check.take("input", args.input);
  row_params params{check.rows(), check.take("mask", args.mask), {input}};
  constexpr const char* names[] = {"others[0]", "others[1]", "others[2]", "others[3]", "others[4]"};
  for (int at = 0; at < row_params::most_inputs - 1; ++at) {
    if (args.others[at].present != (at + 1 < arity)) {
      call.refuse(names[at], args.others[at].present ? "given" : "missing",
                  text("the loss takes ", arity, " numbers, so give ", arity - 1, " others"));
    }
    params.inputs[at + 1] = check.take(names[at], args.others[at]);
  }
  params.outputs[0] = check.take("grad", args.grad);
  run_loss(call, engine_of(exec), args, params,
           custom_program<Loss, std::make_integer_sequence<int, arity>>{loss});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
