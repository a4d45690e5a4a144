// The divergence between a teacher p and a student q over k listed tokens and their rest r. Each
// outcome adds a term f(p, q). With h = df / dq, up to a constant, and since q_r = 1 - sum(q_j):
//
//   d divergence / d log q_j = q_j * (h_j - h_r)
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/full_divergence/mixture.hpp"

namespace lockstep::detail {

template <class V>
struct outcome_terms {
  V teacher;  ///< p
  V student;  ///< q
  V value;    ///< f
  V slope;    ///< q * h
};

template <class V>
struct list_result {
  V value;
  V rest_slope;  ///< h_r
};

struct top_k_formula {
  enum class kind : std::uint8_t { forward, reverse, mixture };

  static constexpr float cutoff = -64;  ///< As in `softmax_scale`.
  static constexpr auto minus_ln2 = static_cast<float>(-1 / log2_of_e);
  static constexpr float least_rest = 1e-7F;
  /// The log-probs of a distribution stay under this even when rounded to bf16.
  static constexpr float most_mass = 1.05F;

  kind which;
  mixture_weights weights;

  static top_k_formula of(double beta) noexcept {
    return {beta == 0   ? kind::forward
            : beta == 1 ? kind::reverse
                        : kind::mixture,
            mixture_weights::of(beta)};
  }

  /// From log p and log q. If both are -inf, all its terms are 0.
  template <class V>
  LOCKSTEP_FORMULA outcome_terms<V> outcome(const V& log_p, const V& log_q) const noexcept {
    constexpr auto to_base_two = static_cast<float>(log2_of_e);
    const V teacher = clamp<V>(log_p, cutoff, 1.0F);
    const V student = clamp<V>(log_q, cutoff, 1.0F);
    const auto has_p = teacher != cutoff;
    const auto has_q = student != cutoff;
    if (which == kind::mixture) {
      const mixture_terms<V> each =
          mixture_of(teacher * to_base_two, student * to_base_two, weights);
      const V q = select(has_q, each.student, 0.0F);
      return {each.teacher, q, each.larger * each.deficit * minus_ln2,
              q * each.gap * minus_ln2 * weights.student};
    }
    const V p = select(has_p, exp2_of_product(teacher, V(to_base_two)), 0.0F);
    const V q = select(has_q, exp2_of_product(student, V(to_base_two)), 0.0F);
    if (which == kind::forward) return {p, q, select(has_p, p * (log_p - log_q), 0.0F), -p};
    const V value = select(has_q, q * (log_q - log_p), 0.0F);
    return {p, q, value, value};
  }

  /// f and h of the rest, from its p and q.
  template <class V>
  LOCKSTEP_FORMULA list_result<V> rest_of(const V& p, const V& q) const noexcept {
    if (which == kind::mixture) {
      const mixture_terms<V> each = mixture_of(streaming_log2(p), streaming_log2(q), weights);
      return {each.larger * each.deficit * minus_ln2, each.gap * minus_ln2 * weights.student};
    }
    const V ratio = p / q;
    const V log_ratio = streaming_log2(ratio) * minus_ln2;
    if (which == kind::reverse) return {q * log_ratio, log_ratio};
    // A rest that is only rounding would give a huge -p / q. It gets the slope of equal rests.
    return {-p * log_ratio, select(q > least_rest, -ratio, -1.0F)};
  }

  /// From the sums over the listed tokens of p, q and f.
  template <class V>
  LOCKSTEP_FORMULA list_result<V> finish(const V& teacher, const V& student,
                                         const V& listed) const noexcept {
    const list_result<V> rest =
        rest_of(max(V(least_rest), 1.0F - teacher), max(V(least_rest), 1.0F - student));
    const auto is_valid = (teacher < most_mass) & (student < most_mass);
    constexpr auto invalid = static_cast<float>(not_a_number);
    return {select(is_valid, max(V(0.0F), listed + rest.value), invalid),
            select(is_valid, rest.rest_slope, invalid)};
  }

  template <class V>
  static LOCKSTEP_FORMULA V gradient(const V& student, const V& slope, float rest_slope,
                                     float upstream) noexcept {
    return upstream == 0 ? V(0.0F) : (slope - student * rest_slope) * upstream;
  }
};

/// Its inputs are the student's log-probs and the teacher's, and its output is the gradient.
struct top_k_params : logits_params {
  token_array tokens;  ///< The kernels get them as dense int32, with repeats made padding.
  token_array grad_divergence;
  top_k_formula formula;

  [[nodiscard]] LOCKSTEP_FORMULA float upstream_at(const token_address& token) const noexcept {
    return grad_divergence.present ? grad_divergence.real_at(token.row, token.column) : 1.0F;
  }

  [[nodiscard]] LOCKSTEP_FORMULA bool is_padding(const token_address& token,
                                                 std::int64_t choice) const noexcept {
    return tokens.present && read_id(vector_of(tokens, token).at(choice), tokens.type) < 0;
  }
};

}  // namespace lockstep::detail
