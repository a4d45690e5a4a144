// The definitions of rl/group_advantages.hpp: validation, and the launch of the kernels.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/all_gather_records.hpp"
#include "lockstep/rl/detail/group_advantages/cpu.hpp"
#include "lockstep/rl/detail/rollouts/cpu.hpp"
#include "lockstep/rl/group_advantages.hpp"

namespace lockstep {
namespace detail {

/// Each row must have the group and the score of its rollout's first.
struct rollout_test {
  const scored_row* all;
  rollout_table rollouts;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    const std::int64_t first = rollouts.matches[row].first_row;
    const bool same_group = all[row].group == all[first].group;
    const bool same_score = all[row].score == all[first].score ||
                            (std::isnan(all[row].score) && std::isnan(all[first].score));
    return {!same_group || !same_score, {row, same_group ? 0 : 1, rollouts.rows[row].id, first}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("rollouts",
                text(facts.value, " at rows ", facts.bound, " and ", facts.row,
                     " of all ranks, whose ", facts.column == 0 ? "scores" : "groups", " differ"),
                facts.column == 0 ? "give each row its whole rollout's score"
                                  : "give each rollout a number that no other in the job has");
  }
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void group_advantages(Exec& exec, communicator& comm,
                      const group_advantages_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"group_advantages", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    if (args.groups.present == args.group_size.has_value()) {
      call.refuse("groups", args.groups.present ? "given beside group_size" : "missing",
                  "give either each row's group, or a group_size");
    }
    if (args.rollouts.present && args.group_size)
      call.refuse("group_size", "given beside rollouts", "give each row's group in its place");
    const std::int64_t size =
        args.group_size ? require_at_least(call, "group_size", *args.group_size, 1) : 0;
    const double eps = require_non_negative(call, "eps", args.eps);
    row_checker check(call, engine.probe());
    const token_array scores = check.take("scores", args.scores);
    const token_array groups = check.take("groups", args.groups);
    const token_array ids = check.take("rollouts", args.rollouts);
    const token_array advantages = check.take("advantages", args.advantages);
    const token_array flat = check.take("flat", args.flat);

    constexpr const char* scales[] = {"group", "batch", "none"};
    const std::string remark =
        text(args.baseline == group_baseline::mean ? "" : "leave_one_out, ",
             "scale=", scales[static_cast<int>(args.scale)], ", eps=", eps,
             args.keep_lone_scores ? ", keep_lone_scores" : "", ids.present ? ", rollouts" : "");
    coll.begin(call_terms{
        .label = args.label, .settings = {setting{"group_size", size}}, .remark = remark});
    const std::int64_t count = check.rows().count;
    const std::vector<std::int64_t> counts = coll.share(count);
    const std::int64_t first = count_before(counts, coll.rank());
    const std::int64_t total = count_before(counts, coll.size());
    if (size > 0 && total % size != 0) {
      call.refuse("group_size", text(size),
                  text("the ranks have ", total,
                       " rows in all, so give a size that divides that, or each row's group"));
    }
    workspace_scope scope(call, engine.workspace);
    auto* const all = scope.take<scored_row>(total);
    for_each_index(call, engine, count, write_scored_row{all + first, scores, groups, first, size});
    all_gather_records(coll, engine, all, counts);
    rollout_table rollouts;
    if (ids.present) {
      rollouts = gather_rollouts(coll, engine, scope, counts, ids, nullptr);
      require_each(call, engine, total, rollout_test{all, rollouts});
    }
    compute_group_advantages(call, engine,
                             groups_params{all, total, first, count, args.baseline, args.scale, eps,
                                           args.keep_lone_scores, advantages, flat, rollouts});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
