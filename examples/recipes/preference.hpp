// TRL's DPO losses beyond the four of `dpo_loss`.
#pragma once

#include <cmath>

#include "batch.hpp"

namespace recipes {

enum class pair_rule {
  exo_pair,
  nca_pair,
  bco_pair,
  sppo_hard,
  apo_zero,
  apo_down,
  discopop,
  udpo
};

struct pair_loss {
  pair_rule rule;
  float beta = 0.1F;
  float smoothing = 0;  ///< `exo_pair` and `udpo` need it above 0.
  float tau = 0.05F;    ///< For `discopop`.
  bool rejected_is_first = false;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& first, const X& ref_first, const X& second,
                                 const X& ref_second) const {
    const X chosen = beta * (rejected_is_first ? second - ref_second : first - ref_first);
    const X rejected = beta * (rejected_is_first ? first - ref_first : second - ref_second);
    const X gap = chosen - rejected;
    switch (rule) {
      case pair_rule::exo_pair:
        return -sigmoid(gap) * (softplus(-gap) + log(X(1 - smoothing))) -
               sigmoid(-gap) * (softplus(gap) + log(X(smoothing)));
      case pair_rule::nca_pair:
        return softplus(-chosen) + (softplus(chosen) + softplus(rejected)) / 2;
      case pair_rule::bco_pair: return softplus(-chosen) + softplus(rejected);
      case pair_rule::sppo_hard:
        return ((chosen - 0.5F) * (chosen - 0.5F) + (rejected + 0.5F) * (rejected + 0.5F)) /
               (beta * beta);
      case pair_rule::apo_zero: return sigmoid(-chosen) + sigmoid(rejected);
      case pair_rule::apo_down: return sigmoid(chosen) + sigmoid(-gap);
      case pair_rule::discopop:
        return softplus(-gap) * sigmoid(-gap / tau) + exp(-gap - softplus(-gap / tau));
      case pair_rule::udpo: break;
    }
    const float odds = smoothing / (1 - smoothing);
    return (sqrtf(odds) + 1) / (sqrtf(odds) - 1) * log(sigmoid(gap) + odds * sigmoid(-gap));
  }
};

/// Each is (pairs, 1): a sequence's log-prob from `sum_tokens`, or the gradient for it.
struct pairs {
  ls::any_view chosen;
  ls::any_view rejected;
  ls::any_view ref_chosen;
  ls::any_view ref_rejected;
  ls::any_view grad_chosen;
  ls::any_view grad_rejected;
  ls::normalizer normalizer;  ///< From `count_rows`.
  ls::loss_stats& stats;
};

/// `custom_loss` differentiates by its first operand, so there is a call for each side.
template <class Exec>
void preference_loss(Exec& exec, const pairs& p, pair_loss loss) {
  ls::custom_loss(exec, loss,
                  {.input = p.chosen,
                   .others = {p.ref_chosen, p.rejected, p.ref_rejected},
                   .mask = ls::no_mask,
                   .normalizer = p.normalizer,
                   .grad = p.grad_chosen,
                   .stats = p.stats});
  loss.rejected_is_first = true;
  ls::custom_loss(exec, loss,
                  {.input = p.rejected,
                   .others = {p.ref_rejected, p.chosen, p.ref_chosen},
                   .mask = ls::no_mask,
                   .normalizer = p.normalizer,
                   .grad = p.grad_rejected});
}

}  // namespace recipes
