// The mathematics of the soft cap on logits, and of its gradient.
#pragma once

#include "lockstep/exec/detail/math/elementary.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"

namespace lockstep::detail {

/// cuda.cuh overloads it.
template <class V>
LOCKSTEP_FORMULA V streaming_tanh(const V& x) noexcept {
  return tanh_of(x);
}

struct soft_cap_formula : logits_formula {
  float cap;
  float inverse;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, streaming_tanh(token.read(0) * inverse) * cap);
  }
};

/// Its inputs are the capped logits and their gradient.
struct soft_cap_gradient_formula : logits_formula {
  static constexpr int inputs = 2;
  float inverse;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto share = token.read(0) * inverse;
    token.write(0, fma(-share, share, 1.0F) * token.read(1));
  }
};

template <class Formula>
struct map_logits_program {
  Formula formula;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    row.map(formula);
  }
};

}  // namespace lockstep::detail
