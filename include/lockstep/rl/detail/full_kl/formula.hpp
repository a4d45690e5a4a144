// The KL divergence between two rows of logits. With d = (z - ref_z) / temperature, up to any
// constant, and L the log-sum-exps:
//
//   KL = E_p[d] - L + ref_L        d KL / d z_j = p_j * (d_j - E_p[d]) / temperature
#pragma once

#include <cmath>

#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/log_softmax/formula.hpp"

namespace lockstep::detail {

struct both_maxima_formula : logits_formula {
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
  float max_logit;
  float ref_max_logit;

  /// weight * (gap - centre), where gap is the difference of the shifted logits. It is 0 where the
  /// policy gives the token no probability.
  template <class V>
  LOCKSTEP_FORMULA V weighted_gap(const softmax_term<V>& own, const V& ref_logit,
                                  float centre) const noexcept {
    const V gap = own.shifted - (ref_logit - ref_max_logit);
    return select(own.shifted != scale.cutoff, own.weight * (gap - centre), 0.0F);
  }
};

struct divergence_formula : logit_pair {
  enum summed { total, ref_total, gap, sums };

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto own = term_of(token.read(0), max_logit, scale);
    token.add(total, own.weight);
    token.add(ref_total, term_of(token.read(1), ref_max_logit, scale).weight);
    token.add(gap, weighted_gap(own, token.read(1), 0));
  }
};

struct divergence_gradient_formula : logit_pair {
  float mean_gap;
  float factor;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto term =
        weighted_gap(term_of(token.read(0), max_logit, scale), token.read(1), mean_gap);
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
    const double upstream = grad_kl.present ? grad_kl.real_at(token.row, token.column) : 1.0F;
    const auto maxima = row.map(both_maxima_formula{});
    const logit_pair pair{{}, scale, maxima.high[0], maxima.high[1]};
    const auto totals = row.map(divergence_formula{pair});
    const double total = totals.sum[slot::total];
    const double mean_gap = totals.sum[slot::gap] / total;
    const double value = mean_gap * scale.inverse + std::log(totals.sum[slot::ref_total] / total);
    if (row.is_leader()) kl.set_real(token.row, token.column, value < 0 ? 0 : value);
    if (!differentiates) return;
    const double factor = upstream == 0 ? 0 : upstream * scale.inverse * scale.inverse / total;
    row.map(divergence_gradient_formula{pair, static_cast<float>(mean_gap),
                                        static_cast<float>(factor)});
  }
};

}  // namespace lockstep::detail
