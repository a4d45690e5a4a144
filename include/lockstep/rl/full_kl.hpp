// The KL divergence between two rows of logits. With d = (z - ref_z) / temperature, up to any
// constant, and L the log-sum-exps:
//
//   KL = E_p[d] - L + ref_L        d KL / d z_j = p_j * (d_j - E_p[d]) / temperature
#pragma once

#include <cmath>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct full_kl_args {
  logits_input<Space> ref_logits;
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_output<Space>> kl = {};
  /// The loss's gradient with respect to `kl`. By default 1.
  optional_operand<token_input<Space>> grad_kl = {};
  /// With respect to the logits. It may be either set of logits.
  optional_operand<logits_output<Space>> grad = {};
  real temperature = 1;  ///< Both sets are divided by it.
};

namespace detail {

struct both_tops_formula : logits_formula {
  static constexpr int inputs = 2;
  static constexpr int ranges = 2;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.range(0, token.read(0));
    token.range(1, token.read(1));
  }
};

struct logit_pair : logits_formula {
  static constexpr int inputs = 2;
  softmax_scale scale;
  float top;
  float ref_top;

  /// weight * (gap - centre), and 0 where the policy gives the token no probability.
  template <class V>
  LOCKSTEP_FORMULA V weighted_gap(const softmax_term<V>& own, const V& ref_logit,
                                  float centre) const noexcept {
    const V gap = own.distance - (ref_logit - ref_top);
    return select(own.distance != scale.cutoff, own.weight * (gap - centre), 0.0F);
  }
};

struct divergence_formula : logit_pair {
  enum summed { total, ref_total, gap, sums };

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto own = term_of(token.read(0), top, scale);
    token.add(total, own.weight);
    token.add(ref_total, term_of(token.read(1), ref_top, scale).weight);
    token.add(gap, weighted_gap(own, token.read(1), 0));
  }
};

struct divergence_gradient_formula : logit_pair {
  float mean_gap;
  float factor;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto term = weighted_gap(term_of(token.read(0), top, scale), token.read(1), mean_gap);
    token.write(0, factor == 0 ? decltype(term)(0.0F) : term * factor);
  }
};

struct full_kl_program {
  softmax_scale scale;
  token_array kl;
  token_array grad_kl;
  bool differentiates;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    using slot = divergence_formula;
    const token_address& token = row.address();
    const double incoming = grad_kl.present ? grad_kl.real_at(token.row, token.column) : 1.0F;
    const auto tops = row.map(both_tops_formula{});
    const logit_pair pair{{}, scale, tops.high[0], tops.high[1]};
    const auto totals = row.map(divergence_formula{pair});
    const double total = totals.sum[slot::total];
    const double mean_gap = totals.sum[slot::gap] / total;
    const double value = mean_gap * scale.inverse + std::log(totals.sum[slot::ref_total] / total);
    if (row.is_leader()) kl.set_real(token.row, token.column, value < 0 ? 0 : value);
    if (!differentiates) return;
    const double factor = incoming == 0 ? 0 : incoming * scale.inverse * scale.inverse / total;
    row.map(divergence_gradient_formula{pair, static_cast<float>(mean_gap),
                                        static_cast<float>(factor)});
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// KL(softmax(logits) || softmax(ref_logits)) over the whole vocabulary, and its gradient.
///
///   logits, ref_logits (batch, seq, vocab), grad_kl (batch, seq) -> kl (batch, seq), grad
///
/// A masked token is not read, and gets zeros. A logit of -inf adds nothing; one that only the
/// reference has makes the KL infinite. Probabilities under 2e-28 count as 0.
template <executor Exec>
void full_kl(Exec& exec, const logits_input<detail::space_of<Exec>>& logits,
             const full_kl_args<detail::space_of<Exec>>& args, call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"full_kl", site};
  if (!args.kl.present && !args.grad.present)
    call.refuse("kl", "missing", "give it, or grad, or both");
  const softmax_scale scale =
      require_temperature(call, args.temperature, "score greedy decoding at 1");
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logits", logits);
  const logits_params params{check.rows(),
                             check.take("mask", args.mask),
                             {own, check.take("ref_logits", args.ref_logits)},
                             check.take("grad", args.grad),
                             check.take("kl", args.kl)};
  require_same_vocabulary(call, "ref_logits", params.inputs[1], "logits", own);
  require_same_vocabulary(call, "grad", params.output, "logits", own);
  for_each_logits(call, engine_of(exec), params,
                  full_kl_program{scale, params.result, check.take("grad_kl", args.grad_kl),
                                  args.grad.present});
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
