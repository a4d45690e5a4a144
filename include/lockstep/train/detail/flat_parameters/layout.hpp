// Places the tensors of `flat_parameters`, and cuts them into buckets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/portable.hpp"
#include "lockstep/train/detail/flat_parameters/types.hpp"

namespace lockstep::detail {

/// Gives the tensors of `members` offsets from `layout.bytes` on.
LOCKSTEP_LAZY
void place_tensors(const call_info& call, flat_layout& layout,
                   const std::vector<std::size_t>& members) {
  for (const std::size_t at : members) {
    flat_tensor& each = layout.tensors[at];
    each.offset = layout.bytes;
    const std::int64_t padded = checked_round_up(call, each.elements, block_elements);
    layout.bytes =
        checked_add(call, layout.bytes, checked_multiply(call, padded, size_of(each.type)));
  }
}

/// The buckets of one dtype's tensors, which were just placed. They are cut from the end, so that
/// the short one is the last to be reduced.
LOCKSTEP_LAZY
void add_buckets(flat_layout& layout, const std::vector<std::size_t>& members,
                 std::int64_t bucket_bytes) {
  if (members.empty()) return;
  const flat_tensor& lowest = layout.tensors[members.front()];
  const std::int64_t block_bytes = block_elements * size_of(lowest.type);
  const std::int64_t most = greater<std::int64_t>(bucket_bytes / block_bytes, 1) * block_bytes;
  auto last = members.end();
  for (std::int64_t end = layout.bytes; end > lowest.offset;) {
    const std::int64_t begin = end - lesser(most, end - lowest.offset);
    while (layout.tensors[last[-1]].offset >= end) --last;
    auto first = last - 1;
    while (layout.tensors[*first].offset > begin) --first;
    layout.buckets.push_back({lowest.type, begin, (end - begin) / block_bytes, {first, last}});
    end = begin;
  }
}

/// Completes a layout that has only its tensors. Each dtype lies together, in the order given.
LOCKSTEP_LAZY
void lay_out(const call_info& call, flat_layout& layout, std::int64_t bucket_bytes) {
  const auto those = [&](bool is_trainable, dtype type) {
    std::vector<std::size_t> members;
    for (std::size_t at = 0; at < layout.tensors.size(); ++at) {
      const flat_tensor& each = layout.tensors[at];
      if (each.elements > 0 && each.is_trainable == is_trainable &&
          (!is_trainable || each.type == type))
        members.push_back(at);
    }
    return members;
  };
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
    const std::vector<std::size_t> members = those(true, type);
    place_tensors(call, layout, members);
    add_buckets(layout, members, bucket_bytes);
  }
  // A bucket is complete once its first tensor is.
  std::sort(layout.buckets.begin(), layout.buckets.end(), [](const auto& a, const auto& b) {
    return a.tensors[0] != b.tensors[0] ? a.tensors[0] > b.tensors[0] : a.offset > b.offset;
  });
  layout.trainable_bytes = layout.bytes;
  place_tensors(call, layout, those(false, {}));
}

}  // namespace lockstep::detail
