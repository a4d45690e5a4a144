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

/// The two rows' temperatures, which differ where two heads have different logit scales.
struct scale_pair {
  scale_pair() = default;
  scale_pair(const softmax_scale& own, const softmax_scale& ref) noexcept
      : scale(own), ref_scale(ref), ref_ratio(static_cast<float>(ref.inverse / own.inverse)) {}

  softmax_scale scale;
  softmax_scale ref_scale;
  float ref_ratio;  ///< Brings a reference logit to the first row's temperature.
};

struct logit_pair : logits_formula, scale_pair {
  static constexpr int inputs = 2;
  float max_logit;
  float ref_max_logit;

  /// weight * (gap - centre), where gap is the difference of the shifted logits. It is 0 where the
  /// policy gives the token no probability.
  template <class V>
  LOCKSTEP_FORMULA V weighted_gap(const softmax_term<V>& own, const V& ref_logit,
                                  float centre) const noexcept {
    const V gap = fma(ref_logit - ref_max_logit, -ref_ratio, own.shifted);
    return select(own.shifted != scale.cutoff, own.weight * (gap - centre), 0.0F);
  }
};

struct divergence_formula : logit_pair {
  enum summed { total, ref_total, gap, sums };

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto own = term_of(token.read(0), max_logit, scale);
    token.add(total, own.weight);
    token.add(ref_total, term_of(token.read(1), ref_max_logit, ref_scale).weight);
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

/// A token's KL and the formula of its gradient, from the sums of `divergence_formula`.
struct divergence {
  logit_pair pair;
  double total;
  double ref_total;
  double gap;

  /// NaN if a row has NaN or no finite logit. Otherwise its largest logit alone has weight 1.
  [[nodiscard]] LOCKSTEP_PORTABLE double divisor() const noexcept {
    return total > 0.5 && ref_total > 0.5 ? total : not_a_number;
  }

  [[nodiscard]] LOCKSTEP_PORTABLE double value() const noexcept {
    const double kl = gap / divisor() * pair.scale.inverse + std::log(ref_total / total);
    return kl < 0 ? 0 : kl;
  }

  [[nodiscard]] LOCKSTEP_PORTABLE divergence_gradient_formula
  gradient(double upstream) const noexcept {
    const double inverse = pair.scale.inverse;
    const double factor = upstream == 0 ? 0 : upstream * inverse * inverse / divisor();
    return {pair, static_cast<float>(gap / total), static_cast<float>(factor)};
  }
};

/// Its inputs are the logits and the reference's, its output the gradient and its result the KL.
struct full_kl_params : logits_params {
  scale_pair scales;
  token_array grad_kl;

  [[nodiscard]] LOCKSTEP_FORMULA double upstream_at(const token_address& token) const noexcept {
    return grad_kl.present ? grad_kl.real_at(token.row, token.column) : 1.0F;
  }
};

}  // namespace lockstep::detail
