// The gradient of a shard's padding columns, which is zero.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"

namespace lockstep::detail {

/// Zeroes each token's columns from `first` on.
struct clear_columns {
  row_layout rows;
  token_array grad;
  std::int64_t first;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t number) const noexcept {
    element_run run = vector_of(grad, rows.address_of(number));
    run.data = run.at(first);
    return vector_move::of_zeros(run);
  }
};

inline namespace LOCKSTEP_BUILD {

/// Zeroes the columns from `grad.inner` up to `stored`, as a call's last step.
template <class Engine>
void clear_padding(const call_info& call, Engine& engine, const row_layout& rows,
                   const token_array& grad, std::int64_t stored) {
  move_vectors(call, engine, rows.tokens, stored - grad.inner,
               clear_columns{rows, grad, grad.inner});
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
