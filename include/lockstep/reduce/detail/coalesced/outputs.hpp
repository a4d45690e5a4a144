// The list of outputs of a coalesced gather or reduce-scatter. Of each tensor and its output, one
// is a whole with a part for each rank, and the other is this rank's part.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/coalesced_plan/types.hpp"
#include "lockstep/reduce/detail/list_checks.hpp"

namespace lockstep::detail {

/// `rank`'s part of a checked `whole`, which has the shape of `like`.
LOCKSTEP_LAZY
any_view part_of(const any_view& whole, const any_view& like, int rank) {
  if (like.size() == 0) return {};
  const bool stacked = whole.rank() > like.rank();
  const std::int64_t first = rank * (stacked ? 1 : like.extents()[0]) * whole.strides()[0];
  return any_view(any_view_args{.data = bytes_of(whole) + first * size_of(whole.type()),
                                .type = whole.type(),
                                .extents = like.extents(),
                                .strides = whole.strides().subspan(stacked ? 1 : 0),
                                .space = whole.space(),
                                .writable = whole.is_writable()});
}

LOCKSTEP_LAZY
void require_list_outputs(const collective_call& coll, const list_plan& plan, view_span outs,
                          memory_space space, bool gathers) {
  const call_info& call = coll.call();
  if (outs.size() != plan.sources.size()) {
    call.refuse_shape("out", text("a list of ", outs.size()), "there are",
                      text(plan.sources.size(), " tensors"), "give one for each");
  }
  require_each_usable(call, "out", outs, {space, holds::anything, per::anything, use::write});
  const any_view* source = plan.sources.data();
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) {
      const any_view& tensor = *source++;
      const any_view& out = outs[index];
      const any_view& whole = gathers ? out : tensor;
      const any_view& part = gathers ? tensor : out;
      if (out.type() == next.type && holds_equal_parts(whole, part, coll.size())) continue;
      require_same_type(call, text("out[", index, "]"), out, "its tensor", tensor);
      require_equal_parts(call, text(gathers ? "out[" : "tensors[", index, "]"), whole, part,
                          coll.size(),
                          text("for unequal parts, use ", gathers ? "all_gather" : "reduce_scatter",
                               " with .counts"));
    }
  }
}

/// A tensor, and the place that it and its output have in the caller's lists.
struct listed_pair {
  const any_view* tensor;
  std::size_t index;
};

/// Whether `is_harmful(read, written)` for any tensor whose bounds meet an output's.
LOCKSTEP_LAZY
bool any_bounds_meet(const list_plan& plan, view_span outs,
                     function_ref<bool(const listed_pair&, const listed_pair&)> is_harmful) {
  // Kept between calls, so that a call with a plan allocates nothing.
  thread_local std::vector<numbered_range> read;
  thread_local std::vector<numbered_range> written;
  thread_local std::vector<listed_pair> pairs;
  read.clear();
  written.clear();
  pairs.clear();
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) {
      const std::size_t at = pairs.size();
      pairs.push_back({&plan.sources[at], index});
      if (outs[index].size() == 0) continue;
      read.push_back({bounds_of(plan.sources[at]), at});
      written.push_back({bounds_of(outs[index]), at});
    }
  }
  sort_by_address(read.data(), read.data() + read.size());
  sort_by_address(written.data(), written.data() + written.size());
  // The range that starts first meets those of the other list that start before its end.
  for (std::size_t r = 0, w = 0, count = read.size(); r < count && w < count;) {
    if (read[r].bounds.begin < written[w].bounds.begin) {
      for (std::size_t at = w; at < count && written[at].bounds.begin < read[r].bounds.end; ++at) {
        if (is_harmful(pairs[read[r].index], pairs[written[at].index])) return true;
      }
      ++r;
    } else {
      for (std::size_t at = r; at < count && read[at].bounds.begin < written[w].bounds.end; ++at) {
        if (is_harmful(pairs[read[at].index], pairs[written[w].index])) return true;
      }
      ++w;
    }
  }
  return false;
}

}  // namespace lockstep::detail
