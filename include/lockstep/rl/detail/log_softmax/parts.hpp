// Scores from parts of the vocabulary, whether those are chunks of a product or ranks' shards.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/embed/detail/vocab_window.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/reduce/detail/shared_records.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail {

/// Each rank's parts, one after another.
struct part_table {
  softmax_part* parts;
  std::int64_t slots;  ///< For each rank.
  int ranks;
  const std::int64_t* slot_of =
      nullptr;  ///< By token, and negative for none. Null if they are alike.

  [[nodiscard]] softmax_part* of_rank(int rank) const noexcept { return parts + rank * slots; }
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t slot(std::int64_t number) const noexcept {
    return slot_of == nullptr ? number : slot_of[number];
  }
};

struct clear_part {
  softmax_part* parts;

  LOCKSTEP_FORMULA void operator()(std::int64_t slot) const noexcept { parts[slot] = {}; }
};

struct same_token_test {
  static constexpr const char* remedy =
      "give all the ranks of shard.group the same tokens and mask";
  part_table table;

  LOCKSTEP_FORMULA finding operator()(std::int64_t slot) const noexcept {
    for (int rank = 1; rank < table.ranks; ++rank) {
      const std::int32_t theirs = table.parts[rank * table.slots + slot].token;
      if (theirs != table.parts[slot].token)
        return {true, {slot, rank, theirs, table.parts[slot].token}};
    }
    return {};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_facts& facts) {
    const auto shown = [](std::int64_t token) { return token < 0 ? "masked" : text(token); };
    call.refuse("tokens",
                text(shown(facts.bound), " on the group's rank 0 and ", shown(facts.value),
                     " on its rank ", facts.column),
                remedy);
  }
};

/// Where the parts are those of a list of live tokens, and `mark_place` has been through them.
struct same_listing_test : same_token_test {
  [[noreturn]] static void refuse(const call_info& call, const fault_facts& facts) {
    call.refuse("tokens",
                text("different in value or place on the group's ranks 0 and ", facts.column,
                     ", at live token ", facts.row),
                remedy);
  }
};

/// Mixes a token's place into what the ranks compare, since a slot does not say where it lies.
struct mark_place {
  part_table table;
  softmax_part* own;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const std::int64_t slot = table.slot(number);
    if (slot < 0) return;
    const std::int64_t mixed = own[slot].token + (number & INT32_MAX) * 0x4f1bbcdd;
    own[slot].token = static_cast<std::int32_t>(mixed & INT32_MAX);
  }
};

struct score_from_parts {
  logprobs_params params;
  part_table table;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const std::int64_t slot = table.slot(number);
    softmax_part whole;
    for (int rank = 0; slot >= 0 && rank < table.ranks; ++rank)
      whole.merge(table.parts[rank * table.slots + slot], params.scale);
    token_scores scores;
    if (whole.token >= 0)
      scores = params.scores_of(row_distribution::from_sums(whole.sums, params.scale),
                                whole.target_logit);
    const token_address token = params.tokens.rows.address_of(number);
    params.write(token.row, token.column, scores);
  }
};

LOCKSTEP_LAZY
void begin_scoring(const collective_call& coll, std::string_view label,
                   const logprobs_params& params, std::int64_t slots, const vocab_window& window,
                   double cap = 0) {
  const std::string remark =
      text("temperature=", 1 / params.scale.inverse, cap == 0 ? "" : text(", soft_cap=", cap));
  coll.begin(
      call_terms{.label = label,
                 .settings = {setting{"tokens", slots}, setting{"vocabulary", window.vocabulary}},
                 .remark = remark});
  require_tiling(coll, window);
}

/// Merges all ranks' parts in rank order, so that all write the same bits.
template <class Engine>
void finish_scoring(const collective_call& coll, Engine& engine, const logprobs_params& params,
                    const part_table& table) {
  if (table.ranks > 1) {
    const bool is_listed = table.slot_of != nullptr;
    if (is_listed)
      for_each_index(coll.call(), engine, params.tokens.rows.tokens,
                     mark_place{table, table.of_rank(coll.rank())});
    share_records(coll, engine, table.parts,
                  std::vector<std::int64_t>(to_size(table.ranks), table.slots));
    is_listed ? require_each(coll.call(), engine, table.slots, same_listing_test{{table}})
              : require_each(coll.call(), engine, table.slots, same_token_test{table});
  }
  for_each_index(coll.call(), engine, params.tokens.rows.tokens, score_from_parts{params, table});
  engine.conclude(coll.call());
}

}  // namespace lockstep::detail
