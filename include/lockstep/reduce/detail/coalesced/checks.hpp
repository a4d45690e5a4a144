// Checking that a plan suits a call, and that the ranks' lists of tensors agree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/comm/detail/checks/rank_lines.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/coalesced_plan/impl.hpp"

namespace lockstep::detail {

/// The plan's tensors in the caller's order.
LOCKSTEP_LAZY
__attribute__((cold, noinline)) std::vector<any_view> in_list_order(const list_plan& plan) {
  std::vector<any_view> tensors(plan.sources.size());
  const any_view* source = plan.sources.data();
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) tensors[index] = *source++;
  }
  return tensors;
}

/// The terms of a list's reduction, having checked that each of its tensors has that reduction.
LOCKSTEP_LAZY
call_terms reducing_list(const call_info& call, const list_plan& plan, std::string_view label,
                         op how) {
  const call_terms terms = reducing(call, {.label = label}, how);
  for (const bucket& next : plan.buckets) {
    if (!has_reduction(next.type, how))
      refuse_reduction(call, text("tensors[", next.members[0], "]"), next.type, how);
  }
  return terms;
}

/// Checks that the plan suits a call, and begins the call.
LOCKSTEP_LAZY
void begin_with_plan(const collective_call& coll, const list_plan& plan, call_terms terms,
                     memory_space space, use usage) {
  if (space != plan.space || usage > plan.usage) {
    require_each_usable(coll.call(), "tensors", in_list_order(plan),
                        {space, holds::anything, per::anything, usage});
  }
  if (coll.size() != plan.ranks) {
    coll.call().refuse("plan", text("for ", plan.ranks, " ranks"),
                       text("make it for this communicator, which has ", coll.size()));
  }
  terms.settings[1] = {"bucket_bytes", plan.bucket_bytes};
  terms.list_length = static_cast<std::int64_t>(plan.sources.size());
  terms.list_digest = plan.list_digest;
  terms.remark = plan.name;
  if (plan.order) terms.plan = plan.order();
  coll.begin(terms);
}

/// Throws a mismatch that names the first entry at which some rank's list differs from rank 0's.
/// It returns if the lists are equal.
LOCKSTEP_LAZY_COLD void require_equal_lists(const collective_call& coll, std::string_view name,
                                            const std::vector<std::string>& entries,
                                            std::string_view remedy) {
  const std::size_t length = entries.size();
  std::vector<std::int64_t> ours(length);
  for (std::size_t i = 0; i < length; ++i) ours[i] = digest().add(entries[i]).value();
  std::vector<std::int64_t> lengths = coll.share(static_cast<std::int64_t>(length));
  std::fill(lengths.begin() + 1, lengths.end(), 0);
  const std::vector<std::int64_t> of_rank_zero = coll.share(ours.data(), lengths);
  std::size_t equal = 0;
  while (equal < length && equal < of_rank_zero.size() && ours[equal] == of_rank_zero[equal])
    ++equal;
  std::int64_t first = equal == length && equal == of_rank_zero.size()
                           ? INT64_MAX
                           : static_cast<std::int64_t>(equal);
  for (const std::int64_t theirs : coll.share(first)) first = std::min(first, theirs);
  if (first == INT64_MAX) return;

  short_text<256> mine = {};
  mine.assign(to_size(first) < length ? entries[to_size(first)]
                                      : text("none, in a list of ", length));
  std::vector<std::string> all;
  for (const auto& theirs : coll.share(mine)) all.emplace_back(theirs.view());
  coll.disagree(text("the ranks' lists first differ at ", name, "[", first, "]"),
                lines_by_rank(coll.members(), all), remedy);
}

LOCKSTEP_LAZY_COLD std::vector<std::string> describe_tensors(const list_plan& plan) {
  std::vector<std::string> entries;
  for (const any_view& each : in_list_order(plan))
    entries.push_back(describe_operand(name_of(each.type()), each.extents()));
  return entries;
}

/// Runs `transfer`. If that shows the ranks' lists to differ, the error names the first tensor that
/// does.
template <class Transfer>
void with_list_diagnosis(const collective_call& coll, const list_plan& plan,
                         const Transfer& transfer) {
  try {
    transfer();
    coll.agree();
  } catch (const collective_mismatch&) {
    if (!coll.resumes_despite_lists()) throw;
    require_equal_lists(coll, "tensors", describe_tensors(plan), same_lists_remedy);
    throw;
  }
}

}  // namespace lockstep::detail
