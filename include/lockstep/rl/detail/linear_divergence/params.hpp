// The checked operands of distillation from hidden states, and the loops over its tokens.
#pragma once

#include <cstdint>

#include "lockstep/rl/detail/linear_logprobs/params.hpp"
#include "lockstep/rl/detail/linear_logprobs/tokens.hpp"

namespace lockstep::detail {

struct distilled_tokens {
  row_layout rows;
  token_array mask;
  token_array upstream;
  token_array result;

  [[nodiscard]] LOCKSTEP_FORMULA float upstream_at(std::int64_t number) const noexcept {
    const auto [row, column] = rows.address_of(number);
    return upstream.present ? upstream.real_at(row, column) : 1;
  }
};

struct linear_divergence_params {
  linear_params student;
  linear_params teacher;
  distilled_tokens tokens;
  linear_gradients gradients;
  double beta;

  [[nodiscard]] bool has_gradients() const noexcept {
    return gradients.hidden.present || gradients.weight != nullptr || gradients.bias;
  }
};

/// The compaction, as a body of `for_each_counted` over one row of all the tokens. A slot keeps its
/// token's incoming gradient as `grad_logprob`, and later its divergence as `entropy`.
struct compact_distilled {
  distilled_tokens tokens;
  std::int64_t slots;
  std::int64_t* live_count;
  std::int64_t* slot_of;
  compacted_token* compacted;

  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& /*all*/,
                                             std::int64_t number) const noexcept {
    const auto [row, column] = tokens.rows.address_of(number);
    return tokens.mask.is_live(row, column) &&
           (tokens.result.present || tokens.upstream_at(number) != 0);
  }
  LOCKSTEP_FORMULA void visit(const row_span& /*all*/, std::int64_t number, bool live,
                              std::int64_t seen) const noexcept {
    slot_of[number] = live && seen <= slots ? seen - 1 : -1;
    if (slot_of[number] >= 0)
      compacted[seen - 1] = {.number = number, .grad_logprob = tokens.upstream_at(number)};
  }
  LOCKSTEP_FORMULA void finish(const row_span& /*all*/, std::int64_t seen) const noexcept {
    *live_count = seen;
  }
};

/// Zeroes a block's vectors at the tokens of weight 0, since 0 times a NaN there would be NaN.
struct clear_unweighted {
  token_array block;
  const compacted_token* compacted;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t slot) const noexcept {
    if (compacted[slot].grad_logprob != 0) return vector_move::none();
    return vector_move::of_zeros(vector_of(block, {whole_row(0), slot}));
  }
};

struct write_divergences {
  distilled_tokens tokens;
  const std::int64_t* slot_of;
  const compacted_token* compacted;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const auto [row, column] = tokens.rows.address_of(number);
    const std::int64_t slot = slot_of[number];
    tokens.result.set_real(row, column, slot < 0 ? 0 : compacted[slot].entropy);
  }
};

}  // namespace lockstep::detail
