// Advantages without a critic: each score against those of the same prompt.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/reduce/detail/shared_records.hpp"
#include "lockstep/rl/detail/group_advantages/cpu.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct group_advantages_args {
  row_input<Space> scores;  ///< NaN means "not scored".
  /// Any number for each row. Rows with the same number are a group, on whichever ranks they are.
  optional_operand<row_index_input<Space>> groups = {};
  /// In the place of `groups`: runs of this many rows, with the ranks' rows in rank order.
  std::optional<integer> group_size = {};
  row_output<Space> advantages;  ///< It may be `scores`.
  optional_operand<row_mask_output<Space>> flat =
      {};  ///< 1 where all of the row's group have one score.
  group_baseline baseline = group_baseline::mean;
  group_scale scale = group_scale::group;
  real eps = 1e-6;
  flag keep_lone_scores = false;  ///< A group of one has mean 0 and deviation 1, as in verl.
  std::string_view label = {};    ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_BUILD {

/// (score - baseline) / (deviation + eps), for GRPO, Dr. GRPO and RLOO.
///
///   scores, groups (batch) -> advantages, flat (batch)
///
/// One collective; a rank may have no rows. The bits do not depend on the rows' order or ranks. A
/// group of equal scores gives exactly 0. A NaN score gets 0 and counts in nothing; an infinite one
/// gives its group NaN.
template <executor Exec>
void group_advantages(Exec& exec, communicator& comm,
                      const group_advantages_args<detail::space_of<Exec>>& args,
                      call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"group_advantages", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    if (args.groups.present == args.group_size.has_value()) {
      call.refuse("groups", args.groups.present ? "given beside group_size" : "missing",
                  "give either each row's group, or a group_size");
    }
    const std::int64_t size =
        args.group_size ? require_at_least(call, "group_size", *args.group_size, 1) : 0;
    const double eps = require_non_negative(call, "eps", args.eps);
    row_checker check(call, engine.probe());
    const token_array scores = check.take("scores", args.scores);
    const token_array groups = check.take("groups", args.groups);
    const token_array advantages = check.take("advantages", args.advantages);
    const token_array flat = check.take("flat", args.flat);

    constexpr const char* scales[] = {"group", "batch", "none"};
    const std::string remark = text(args.baseline == group_baseline::mean ? "" : "leave_one_out, ",
                                    "scale=", scales[static_cast<int>(args.scale)], ", eps=", eps,
                                    args.keep_lone_scores ? ", keep_lone_scores" : "");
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
    auto* const all = engine.held.template reserve<scored_row>(call, total);
    for_each_index(call, engine, count, list_scores{all + first, scores, groups, first, size});
    share_records(coll, engine, all, counts);
    compare_in_groups(call, engine,
                      groups_params{all, total, first, count, args.baseline, args.scale, eps,
                                    args.keep_lone_scores, advantages, flat});
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
