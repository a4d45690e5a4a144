// The forward KL and the JSD over two rows of logits. Both start from the sums of the full KL, with
// the teacher p as the first input and the student q as its reference. With z the student's logits:
//
//   d KL(p || q) / d z_j = (q_j - p_j) / temperature
//   d JSD / d z_j = (1 - beta) * q_j * (E_q[log(m / q)] - log(m_j / q_j)) / temperature
#pragma once

#include <cmath>

#include "lockstep/rl/detail/full_divergence/mixture.hpp"
#include "lockstep/rl/detail/full_kl/formula.hpp"

namespace lockstep::detail {

struct forward_kl_gradient : logit_pair {
  float teacher_factor;
  float student_factor;

  LOCKSTEP_PORTABLE static forward_kl_gradient of(const divergence& found,
                                                  double upstream) noexcept {
    if (upstream == 0) return {found.pair, 0, 0};
    const double factor =
        std::isnan(found.divisor()) ? not_a_number : upstream * found.pair.ref_scale.inverse;
    return {found.pair, static_cast<float>(factor / found.total),
            static_cast<float>(factor / found.ref_total)};
  }

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto p = term_of(token.read(0), max_logit, scale);
    const auto q = term_of(token.read(1), ref_max_logit, ref_scale);
    const auto slope = select(q.shifted != ref_scale.cutoff, q.weight, 0.0F) * student_factor -
                       select(p.shifted != scale.cutoff, p.weight, 0.0F) * teacher_factor;
    token.write(0, student_factor == 0 ? decltype(slope)(0.0F) : slope);
  }
};

/// Both rows' probabilities, times the student's total.
struct mixture_pair : logits_formula {
  static constexpr int inputs = 2;
  mixture_weights weights;
  float teacher_max;
  float teacher_to_base_two;
  float teacher_offset;
  float student_max;
  float student_to_base_two;

  template <class V>
  LOCKSTEP_FORMULA V student_log2(const V& logit) const noexcept {
    return max(least_log2, (logit - student_max) * student_to_base_two);
  }

  template <class Token>
  LOCKSTEP_FORMULA auto terms(const Token& token) const noexcept {
    const auto teacher = fma(token.read(0) - teacher_max, teacher_to_base_two, teacher_offset);
    return mixture_of(max(least_log2, teacher), student_log2(token.read(1)), weights);
  }
};

struct mixture_formula : mixture_pair {
  enum summed { deficit, gap, sums };

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto each = terms(token);
    token.add_product(deficit, each.larger, each.deficit);
    token.add_product(gap, each.student, each.gap);
  }
};

struct mixture_gradient : mixture_pair {
  float mean_gap;
  float factor;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto each = terms(token);
    const auto weight = select(student_log2(token.read(1)) != least_log2, each.student, 0.0F);
    const auto slope = weight * (mean_gap - each.gap) * factor;
    token.write(0, factor == 0 ? decltype(slope)(0.0F) : slope);
  }
};

/// What a token's JSD needs besides the sums of `mixture_formula`.
struct mixture_row {
  mixture_pair pair;
  double total;   ///< The student's. NaN if either row is no distribution.
  double factor;  ///< Of the gradient, times the total.

  LOCKSTEP_PORTABLE static mixture_row of(const divergence& found, const mixture_weights& weights,
                                          double upstream) noexcept {
    const logit_pair& both = found.pair;
    const auto offset = static_cast<float>(std::log2(found.ref_total / found.total));
    return {{{},
             weights,
             both.max_logit,
             both.scale.to_base_two,
             offset,
             both.ref_max_logit,
             both.ref_scale.to_base_two},
            std::isnan(found.divisor()) ? not_a_number : found.ref_total,
            upstream * weights.student * both.ref_scale.inverse / log2_of_e};
  }

  [[nodiscard]] LOCKSTEP_PORTABLE double value(double deficit) const noexcept {
    const double jsd = -deficit / total / log2_of_e;
    return jsd <= 0 ? 0 : jsd;
  }

  [[nodiscard]] LOCKSTEP_PORTABLE mixture_gradient gradient(double gap) const noexcept {
    return {pair, static_cast<float>(gap / total),
            factor == 0 ? 0 : static_cast<float>(factor / total)};
  }
};

/// Its inputs are the teacher's logits and the student's, and its output is the student's gradient.
struct teacher_first_params : full_kl_params {
  bool is_mixture;  ///< Or else it is the forward KL.
  mixture_weights weights;
};

}  // namespace lockstep::detail
