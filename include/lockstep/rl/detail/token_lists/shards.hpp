// Lists of tokens over a sharded vocabulary: the ranks exchange their partial sums, and with those
// a digest of each list.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/rl/detail/log_softmax/partials.hpp"
#include "lockstep/rl/detail/token_lists/kept.hpp"

namespace lockstep::detail {

/// Replaces the token that the ranks compare by a digest of the position and its list.
struct sign_with_digest {
  partial_table table;
  softmax_partial* own;
  const list_record* records;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    if (table.slot(number) < 0 || records[number].target < 0) return;
    const std::uint32_t mixed =
        records[number].digest + static_cast<std::uint32_t>(number) * 0x4f1bbcddU;
    own[table.slot(number)].token = static_cast<std::int32_t>(mixed & INT32_MAX);
  }
};

struct same_list_test : same_token_test {
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse(
        "a list of tokens",
        text("different on the group's ranks 0 and ", facts.column, ", at token ", facts.row),
        "give all the ranks of shard.group the same tokens, lists and mask");
  }
};

inline namespace LOCKSTEP_BUILD {

/// What the ranks' lists must agree on, for `begin_sharded_call`.
inline std::string describe_lists(const token_lists& lists) {
  return text(", lists=", lists.rows.tokens, "x", lists.width());
}

template <class Engine>
void gather_partials(const collective_call& coll, Engine& engine, const token_lists& lists,
                     const partial_table& table) {
  if (table.ranks == 1) return;
  for_each_index(coll.call(), engine, lists.rows.tokens,
                 sign_with_digest{table, table.of_rank(coll.rank()), lists.records});
  all_gather_records(coll, engine, table.parts,
                     std::vector<std::int64_t>(to_size(table.ranks), table.slots));
  require_each(coll.call(), engine, table.slots, same_list_test{{table}});
}

/// Scores the sets, of which each rank has gathered the logits that it holds.
template <class Engine, class Kernel>
void score_kept_shards(const collective_call& coll, Engine& engine, const kept_logits<Engine>& sets,
                       Kernel kernel) {
  workspace_scope scope(coll.call(), engine.workspace);
  const partial_table table = own_partials(coll, engine, scope, sets.params(), kernel);
  gather_partials(coll, engine, sets.lists(), table);
  for_each_index(coll.call(), engine, table.slots, finalize_partials{sets.params(), table});
  engine.conclude(coll.call());
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
