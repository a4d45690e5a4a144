// Log-probs from partial softmax sums: those of a product's tiles, or of tensor-parallel shards.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/embed/detail/vocab_window.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/reduce/detail/all_gather_records.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail {

/// The partial sums of all ranks, in rank order.
struct partial_table {
  softmax_partial* parts;
  std::int64_t slots;  ///< The number that each rank has.
  int ranks;
  /// Each token's slot, negative if it has none. Null if a token's slot is its own number.
  const std::int64_t* slot_of = nullptr;

  [[nodiscard]] softmax_partial* of_rank(int rank) const noexcept { return parts + rank * slots; }
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t slot(std::int64_t number) const noexcept {
    return slot_of == nullptr ? number : slot_of[number];
  }

  /// A token's sums over all ranks.
  [[nodiscard]] LOCKSTEP_FORMULA softmax_partial merged(std::int64_t number,
                                                        const softmax_scale& scale) const noexcept {
    const std::int64_t at = slot(number);
    softmax_partial whole;
    for (int rank = 0; at >= 0 && rank < ranks; ++rank)
      whole.merge(parts[rank * slots + at], scale);
    return whole;
  }
};

struct clear_partial {
  softmax_partial* parts;

  LOCKSTEP_FORMULA void operator()(std::int64_t slot) const noexcept { parts[slot] = {}; }
};

/// Checks that all ranks had the same target token in a slot.
struct same_token_test {
  static constexpr const char* remedy =
      "give all the ranks of shard.group the same tokens and mask";
  partial_table table;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t slot) const noexcept {
    for (int rank = 1; rank < table.ranks; ++rank) {
      const std::int32_t theirs = table.parts[rank * table.slots + slot].token;
      if (theirs != table.parts[slot].token)
        return {true, {slot, rank, theirs, table.parts[slot].token}};
    }
    return {};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    const auto shown = [](std::int64_t token) { return token < 0 ? "masked" : text(token); };
    call.refuse("tokens",
                text(shown(facts.bound), " on the group's rank 0 and ", shown(facts.value),
                     " on its rank ", facts.column),
                remedy);
  }
};

/// `same_token_test` for compacted tokens, into which `mix_in_position` has mixed their positions.
struct same_compacted_token_test : same_token_test {
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("tokens",
                text("different in value or place on the group's ranks 0 and ", facts.column,
                     ", at live token ", facts.row),
                remedy);
  }
};

/// Mixes a token's position into the id that the ranks compare, since a compacted slot does not
/// tell it.
struct mix_in_position {
  partial_table table;
  softmax_partial* own;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const std::int64_t slot = table.slot(number);
    if (slot < 0) return;
    const std::int64_t mixed = own[slot].token + (number & INT32_MAX) * 0x4f1bbcdd;
    own[slot].token = static_cast<std::int32_t>(mixed & INT32_MAX);
  }
};

/// Merges a token's partial sums, and writes its outputs.
struct finalize_partials {
  logprobs_params params;
  partial_table table;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const softmax_partial whole = table.merged(number, params.scale);
    token_outputs outputs;
    if (whole.token >= 0)
      outputs = params.outputs_of(row_distribution::from_sums(whole.sums, params.scale),
                                  whole.target_logit);
    const token_address token = params.tokens.rows.address_of(number);
    params.write(token.row, token.column, outputs);
  }
};

/// A table with a slot for each token, in which a forward kernel has filled this rank's sums.
template <class Engine, class Kernel>
partial_table own_partials(const collective_call& coll, Engine& engine, workspace_scope& scope,
                           const logprobs_params& params, Kernel kernel) {
  const std::int64_t tokens = params.tokens.rows.tokens;
  const partial_table table{
      scope.take<softmax_partial>(checked_multiply(coll.call(), tokens, coll.size())), tokens,
      coll.size()};
  logprobs_params part{params.tokens, params.limit, params.logits, params.scale};
  part.first_column = params.first_column;
  part.partials = table.of_rank(coll.rank());
  for_each_index(coll.call(), engine, tokens, clear_partial{part.partials});
  kernel(coll.call(), engine, part, false);
  return table;
}

/// Starts the collective, and checks that the shards cover the vocabulary.
LOCKSTEP_LAZY
void begin_sharded_call(const collective_call& coll, std::string_view label,
                        const logprobs_params& params, std::int64_t slots,
                        const vocab_window& window, double cap = 0, std::string_view more = "") {
  const std::string remark = text("temperature=", 1 / params.scale.inverse,
                                  cap == 0 ? "" : text(", soft_cap=", cap), more);
  coll.begin(
      call_terms{.label = label,
                 .settings = {setting{"tokens", slots}, setting{"vocabulary", window.vocabulary}},
                 .remark = remark});
  require_full_coverage(coll, window);
}

/// All-gathers the partial sums and merges them in rank order, so that all ranks write the same
/// bits.
template <class Engine>
void merge_partials(const collective_call& coll, Engine& engine, const logprobs_params& params,
                    const partial_table& table) {
  if (table.ranks > 1) {
    const bool is_compacted = table.slot_of != nullptr;
    if (is_compacted)
      for_each_index(coll.call(), engine, params.tokens.rows.tokens,
                     mix_in_position{table, table.of_rank(coll.rank())});
    all_gather_records(coll, engine, table.parts,
                       std::vector<std::int64_t>(to_size(table.ranks), table.slots));
    is_compacted
        ? require_each(coll.call(), engine, table.slots, same_compacted_token_test{{table}})
        : require_each(coll.call(), engine, table.slots, same_token_test{table});
  }
  for_each_index(coll.call(), engine, params.tokens.rows.tokens, finalize_partials{params, table});
  engine.conclude(coll.call());
}

}  // namespace lockstep::detail
