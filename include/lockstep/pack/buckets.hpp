#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/pack/layout.hpp"

namespace lockstep {

inline constexpr std::int64_t default_bucket_bytes = std::int64_t{25} << 20;

/// Tensors of one dtype that travel together.
struct bucket {
  dtype type;
  std::vector<std::size_t> members;  ///< Places in the list of tensors, ascending.
  pack_layout layout;                ///< One slot for each member.
};

struct bucket_options {
  /// The most bytes of elements in a bucket, not counting gaps. 0 gives one bucket for each dtype.
  integer bucket_bytes = default_bucket_bytes;
  integer world_size = 1;  ///< As in `layout_options`.
};

/// Groups tensors by dtype and size, in sending order. Each dtype has one open bucket, which is
/// sent when the next tensor would overfill it; the rest follow in their dtypes' first order.
/// A tensor is never split, so one above the limit gets a bucket of its own.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<bucket> plan_buckets(const tensor_list& tensors,
                                               const bucket_options& options = {},
                                               call_site site = call_site::here()) {
  const detail::call_info call{"plan_buckets", site};
  const std::int64_t limit =
      detail::require_at_least(call, "bucket_bytes", options.bucket_bytes, 0);
  detail::require_at_least(call, "world_size", options.world_size, 1);
  struct open_bucket {
    dtype type;
    std::vector<std::size_t> members = {};
    std::vector<slot> slots = {};
    std::int64_t bytes = 0;
  };
  std::vector<open_bucket> open;
  std::vector<bucket> sent;
  const auto send = [&](open_bucket& full) {
    sent.push_back({full.type,
                    std::move(full.members),
                    {std::move(full.slots), {.world_size = options.world_size}, site}});
    full = {full.type};
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const any_view& next = tensors[i];
    auto ours = std::find_if(open.begin(), open.end(),
                             [&](const open_bucket& each) { return each.type == next.type(); });
    if (ours == open.end()) ours = open.insert(ours, open_bucket{next.type()});
    if (limit > 0 && ours->bytes > 0 && next.size_bytes() > limit - ours->bytes) send(*ours);
    ours->members.push_back(i);
    ours->slots.push_back({next.type(), next.size()});
    ours->bytes = detail::checked_add(call, ours->bytes, next.size_bytes());
  }
  for (open_bucket& rest : open) send(rest);
  return sent;
}

}  // namespace lockstep
