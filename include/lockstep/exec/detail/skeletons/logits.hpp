// The skeleton of math along the vocabulary, with the formulas of skeletons/rows.hpp.
//
// A *logits program* is a portable function object `(Row& row)`, called for each live token.
//
//   row.address(), row.number()     the token
//   row.width()                     the vocabulary
//   row.map(formula)                runs a formula on every logit
//   row.map(formula, begin, end)    or on some
//
// Its tokens also offer `token.add_product(k, x, y)`.
//
// If `logits_params` has an output, the program's last maps write all of it; it may be an input's
// memory. A masked token is not read, and its output gets zeros.
//
// On a GPU many warps call the program for one token, even a masked one, and each maps its own
// tiles. So only the CPU's maps return `row_totals`, and only the CPU zeroes a masked token's
// `result`. An operation that sums along the vocabulary has CUDA kernels of its own, which run the
// same formulas.
#pragma once

#include "lockstep/core/error.hpp"
#include "lockstep/exec/detail/skeletons/element_run.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

struct logits_params {
  static constexpr int max_inputs = 2;

  row_layout rows;
  token_array mask = {};
  fixed_array<token_array, max_inputs> inputs = {};
  token_array output = {};
  token_array result = {};  ///< One float for each token.
};

/// The base of a formula over logits, which reads the first `inputs` of `logits_params`.
struct logits_formula : token_formula {
  static constexpr int inputs = 1;
};

/// A token's elements along the vocab or feature axis.
LOCKSTEP_FORMULA element_run vector_of(const token_array& array,
                                       const token_address& token) noexcept {
  return {array.at(token), array.type, array.inner_stride};
}

inline void require_same_vocabulary(const call_info& call, const char* name,
                                    const token_array& logits, const char* first,
                                    const token_array& leading) {
  if (!logits.present || logits.inner == leading.inner) return;
  call.refuse_shape(name, text("vocab=", logits.inner), text(first, " is"),
                    text("vocab=", leading.inner), "slice both to the same vocabulary");
}

}  // namespace lockstep::detail
