// The definition of `plan_buckets`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/pack/buckets.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
std::vector<bucket> plan_buckets(const tensor_list& tensors, const bucket_options& options,
                                 call_site site) {
  const detail::call_info call{"plan_buckets", site};
  const std::int64_t limit =
      detail::require_at_least(call, "bucket_bytes", options.bucket_bytes, 0);
  detail::require_at_least(call, "world_size", options.world_size, 1);
  struct open_bucket {
    std::vector<std::size_t> members;
    std::vector<slot> slots;
    std::int64_t bytes = 0;
  };
  // One for each dtype, in the order in which the dtypes first appear.
  open_bucket open[std::size(detail::dtype_names)];
  std::vector<bucket> sent;
  const auto send = [&](open_bucket& full) {
    const dtype type = full.slots.front().type;
    sent.push_back({type,
                    std::exchange(full.members, {}),
                    {std::exchange(full.slots, {}), {.world_size = options.world_size}, site}});
    full.bytes = 0;
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const any_view& next = tensors[i];
    open_bucket* ours = open;
    while (!ours->slots.empty() && ours->slots.front().type != next.type()) ++ours;
    if (limit > 0 && ours->bytes > 0 && next.size_bytes() > limit - ours->bytes) send(*ours);
    ours->members.push_back(i);
    ours->slots.push_back({next.type(), next.size()});
    ours->bytes = detail::checked_add(call, ours->bytes, next.size_bytes());
  }
  for (open_bucket& rest : open) {
    if (!rest.slots.empty()) send(rest);
  }
  return sent;
}

}  // namespace lockstep
