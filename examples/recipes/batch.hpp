// What the recipes take, and two steps that several of them share.
#pragma once

#include <lockstep/lockstep.hpp>
#include <lockstep/rl/custom_loss.hpp>

namespace recipes {

namespace ls = lockstep;

/// One micro-batch, padded or packed, on the host or a device.
struct batch {
  ls::any_rows logprobs;
  ls::any_rows old_logprobs;
  ls::any_rows advantages;  ///< One for each token.
  ls::any_rows mask;
  ls::any_rows grad;  ///< Gets the gradient with respect to `logprobs`.
  ls::normalizer normalizer;
  ls::loss_stats& stats;
  ls::any_rows token_scratch;  ///< A float for each token.
  ls::any_view row_scratch;    ///< A float for each row.
};

template <class Formula>
struct with_derivative {
  Formula formula;

  template <class X, class... Others>
  LOCKSTEP_PORTABLE auto operator()(const X& x, const Others&... others) const
      -> decltype(formula(x, others...)) {
    return (x - stop_gradient(x)) * stop_gradient(formula(x, others...));
  }
};

/// Writes `formula(input, others...)` to `out`. It is the gradient of a loss built to have it.
template <class Exec, class Formula, class... Others>
void map_tokens(Exec& exec, const Formula& formula, const ls::any_rows& mask,
                const ls::any_rows& out, const ls::any_rows& input, const Others&... others) {
  ls::custom_loss(
      exec, with_derivative<Formula>{formula},
      {.input = input, .others = {others...}, .mask = mask, .normalizer = 1, .grad = out});
}

/// Adds `loss(logprob, others...)` to the batch's statistics, and writes its gradient.
template <class Exec, class Loss, class... Others>
void add_loss(Exec& exec, const batch& b, ls::aggregation mode, const Loss& loss,
              const Others&... others) {
  ls::custom_loss(exec, loss,
                  {.input = b.logprobs,
                   .others = {others...},
                   .mask = b.mask,
                   .normalizer = b.normalizer,
                   .grad = b.grad,
                   .stats = b.stats,
                   .aggregation = mode});
}

}  // namespace recipes
