// Cutting a plan's buckets into the messages of one call. The cuts depend only on what the ranks
// agree on, and never on where a rank's tensors lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/pack/detail/pack/types.hpp"
#include "lockstep/reduce/detail/coalesced_plan/types.hpp"

namespace lockstep::detail {

/// Consecutive tensors of one bucket, which travel as one message.
struct transfer {
  dtype type;
  std::span<const std::size_t> members;  ///< Their places in the caller's list.
  view_span sources;
  view_span targets;
  layout_ref layout;

  [[nodiscard]] bool is_lone() const noexcept { return sources.size() == 1; }

  /// A lone tensor goes at its own length, so that one rank can pack it and another need not.
  [[nodiscard]] std::int64_t bytes() const noexcept {
    return is_lone() ? sources[0].size_bytes() : layout.bytes;
  }
};

/// Whether the transfer needs no packing.
inline bool sends_in_place(const transfer& next) noexcept {
  return next.is_lone() && next.sources[0].is_contiguous();
}

/// A lone tensor is received straight into a contiguous output.
inline bool receives_in_place(const transfer& next, view_span outs) noexcept {
  return next.is_lone() && outs[next.members[0]].is_contiguous();
}

/// On the host, a tensor of this size fills a round by itself, so packing it saves nothing.
inline constexpr std::int64_t lone_tensor_bytes = std::int64_t{256} << 10;

/// Calls `visit` on each transfer in sending order. One of several tensors has at most `most_bytes`
/// before its padding.
LOCKSTEP_LAZY
void for_each_transfer(const list_plan& plan, std::int64_t most_bytes,
                       function_ref<void(const transfer&)> visit) {
  const std::int64_t lone_from = plan.space == memory_space::host ? lone_tensor_bytes : INT64_MAX;
  const any_view* sources = plan.sources.data();
  const any_view* targets = plan.targets.empty() ? sources : plan.targets.data();
  for (const bucket& next : plan.buckets) {
    const layout_ref whole = next.layout;
    for (std::size_t begin = 0, end = 1; begin < whole.slots.size(); begin = end++) {
      const auto is_small = [&](std::size_t at) { return sources[at].size_bytes() < lone_from; };
      if (whole.bytes < lone_from && whole.bytes <= most_bytes) end = whole.slots.size();
      while (end < whole.slots.size() && is_small(begin) && is_small(end) &&
             whole.slots[end].end() - whole.slots[begin].offset <= most_bytes) {
        ++end;
      }
      visit({next.type,
             {next.members.data() + begin, end - begin},
             {sources + begin, end - begin},
             {targets + begin, end - begin},
             whole.part(begin, end)});
    }
    sources += whole.slots.size();
    targets += whole.slots.size();
  }
}

}  // namespace lockstep::detail
