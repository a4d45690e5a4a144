// Linear log-probs: compacting the live tokens, and gathering and scattering their hidden states.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/exec/detail/skeletons/loops.hpp"
#include "lockstep/rl/detail/linear_logprobs/workspace.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail {

struct clear_slot {
  compacted_token* compacted;

  LOCKSTEP_FORMULA void operator()(std::int64_t slot) const noexcept { compacted[slot] = {}; }
};

/// The compaction, as a body of `for_each_counted` over one row of all the tokens.
struct compact_tokens {
  live_indices tokens;
  std::int64_t vocabulary;
  gradient_params upstream;  ///< Absent in the forward pass.
  std::int64_t slots;
  std::int64_t* live_count;
  std::int64_t* slot_of;
  compacted_token* compacted;
  bool skips_zeros = true;  ///< Tokens whose gradients are 0 are left out too.

  [[nodiscard]] LOCKSTEP_FORMULA compacted_token record_of(std::int64_t number) const noexcept {
    const live_index token = tokens.within(number, vocabulary);
    if (!token) return {};
    if (!upstream.saved_logsumexp.present) return {number, token.value};
    const auto [row, column] = tokens.rows.address_of(number);
    const float g = upstream.grad_logprobs.real_at(row, column);
    const float h = upstream.grad_entropy.real_at(row, column);
    if (skips_zeros && g == 0 && h == 0) return {};
    return {number,
            token.value,
            *upstream.saved_logsumexp.at<double>(row, column),
            upstream.saved_entropy.real_at(row, column),
            g,
            h};
  }

  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& /*all*/,
                                             std::int64_t number) const noexcept {
    return record_of(number).number >= 0;
  }
  LOCKSTEP_FORMULA void visit(const row_span& /*all*/, std::int64_t number, bool live,
                              std::int64_t seen) const noexcept {
    slot_of[number] = live && seen <= slots ? seen - 1 : -1;
    if (slot_of[number] >= 0) compacted[seen - 1] = record_of(number);
  }
  LOCKSTEP_FORMULA void finish(const row_span& /*all*/, std::int64_t seen) const noexcept {
    *live_count = seen;
  }
};

struct live_count_test {
  const std::int64_t* live_count;
  std::int64_t slots;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t /*only*/) const noexcept {
    return {*live_count > slots, {0, 0, *live_count, slots}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("most_live_tokens", text(facts.bound),
                text(facts.value, " tokens are live, so raise it or leave it out"));
  }
};

/// Gathers the live tokens' vectors into the rows of a block, or scatters them back.
struct move_compacted {
  row_layout rows;
  token_array vectors;
  const compacted_token* compacted;
  element_run block;
  direction way;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t slot) const noexcept {
    const element_run own{block.at(slot * vectors.inner), block.type};
    const std::int64_t number = compacted[slot].number;
    if (number < 0)
      return way == direction::to_flat ? vector_move::of_zeros(own) : vector_move::none();
    const element_run theirs = vector_of(vectors, rows.address_of(number));
    return way == direction::to_flat ? vector_move{own, theirs} : vector_move{theirs, own};
  }
};

/// Copies one vector to each row of a tile.
struct repeat_vector {
  token_array tile;
  element_run vector;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t slot) const noexcept {
    return {vector_of(tile, {whole_row(0), slot}), vector};
  }
};

struct fill_with_ones {
  element_run ones;

  LOCKSTEP_FORMULA void operator()(std::int64_t at) const noexcept {
    write_real(ones.at(at), ones.type, 1);
  }
};

/// Zeroes the vectors of the tokens that have no slot, or of all tokens if `slot_of` is null.
struct clear_skipped {
  row_layout rows;
  token_array vectors;
  const std::int64_t* slot_of;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t number) const noexcept {
    if (slot_of != nullptr && slot_of[number] >= 0) return vector_move::none();
    return vector_move::of_zeros(vector_of(vectors, rows.address_of(number)));
  }
};

}  // namespace lockstep::detail
