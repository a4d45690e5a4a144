// Reducing many tensors in few transfers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/pack/buckets.hpp"
#include "lockstep/pack/pack.hpp"
#include "lockstep/reduce/exchange.hpp"

namespace lockstep {

struct all_reduce_coalesced_args {
  lockstep::op op = lockstep::op::sum;
  integer bucket_bytes = default_bucket_bytes;  ///< As in `bucket_options`. It changes no result.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail {

/// Marks each tensor that is listed again later. Only the last mention may be written, or a later
/// bucket would reduce what is reduced already. Mentions stay in the buckets all the same, since
/// another rank's tensors may not be tied. Any other overlap is refused.
inline std::vector<bool> find_repeats(const context& call, view_span tensors) {
  struct mention {
    address_range bounds;
    std::size_t index;
  };
  std::vector<mention> by_address;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() > 0) by_address.push_back({bounds_of(tensors[i]), i});
  }
  std::sort(by_address.begin(), by_address.end(),
            [](const mention& a, const mention& b) { return a.bounds.begin < b.bounds.begin; });
  std::vector<bool> repeated(tensors.size());
  for (auto a = by_address.begin(); a != by_address.end(); ++a) {
    for (auto b = a + 1; b != by_address.end() && b->bounds.begin < a->bounds.end; ++b) {
      const std::size_t earlier = std::min(a->index, b->index);
      const std::size_t later = std::max(a->index, b->index);
      if (same_elements(tensors[earlier], tensors[later])) {
        repeated[earlier] = true;
      } else if (overlap(tensors[earlier], tensors[later])) {
        call.refuse(text("tensors[", later, "]"),
                    text("in memory that overlaps tensors[", earlier, "]"),
                    "list the storage once, or as the same view each time");
      }
    }
  }
  return repeated;
}

/// Checks each tensor, and describes the list for its signature.
inline call_terms terms_of_list(const context& call, view_span tensors, memory_space space) {
  const demands demanded{space, holds::anything, per::anything, use::write};
  digest contents;
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const any_view& values = tensors[i];
    if (!is_usable(values, demanded))
      require_usable(call, text("tensors[", i, "]"), values, demanded);
    contents.add(static_cast<std::int64_t>(values.type())).add(values.rank());
    for (const std::int64_t extent : values.extents()) contents.add(extent);
    bytes = checked_add(call, bytes, values.size_bytes());
  }
  return {.settings = {setting{"tensors", static_cast<std::int64_t>(tensors.size())},
                       {"bytes", bytes},
                       {"shapes_hash", contents.value() & INT64_MAX}}};
}

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// `all_reduce` for a list of tensors of any dtypes, shapes and strides, as one checked call.
///
/// The tensors travel in buckets of one dtype whose addresses and lengths are all aligned. The
/// ranks must list the same dtypes and shapes in the same order. A tensor may be listed twice, and
/// is then reduced once; tensors that overlap otherwise are refused.
template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_reduce_coalesced_args& args = {},
                          call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_reduce_coalesced", site}, comm, [&](const collective& step) {
    const context& call = step.call();
    auto& engine = engine_of(exec);
    call_terms terms = terms_of_list(call, tensors, space_of<Exec>::value);
    terms.label = args.label;
    terms.reduction = name_of(args.op);
    terms.settings[3] = {"bucket_bytes",
                         require_at_least(call, "bucket_bytes", args.bucket_bytes, 0)};
    const std::vector<bool> repeated = find_repeats(call, tensors);
    step.begin(terms);
    if (tensors.empty() || step.is_alone()) return step.exchange();

    const auto buckets = plan_buckets(tensors, {args.bucket_bytes, step.size()}, site);
    const auto travels_as_it_is = [&](const bucket& next) {
      const any_view& first = tensors[next.members.front()];
      return next.members.size() == 1 && !repeated[next.members.front()] && first.is_contiguous() &&
             first.size_bytes() == next.layout.bytes() &&
             reinterpret_cast<std::uintptr_t>(first.data()) % slot_alignment == 0;
    };
    std::int64_t largest = 0;
    for (const bucket& next : buckets) {
      if (!travels_as_it_is(next)) largest = std::max(largest, next.layout.bytes());
    }
    std::byte* const buffer = engine.staging.reserve(call, largest);
    std::vector<any_view> members;
    members.reserve(tensors.size());
    for (const bucket& next : buckets) {
      const auto reduce = [&](std::byte* data) {
        all_reduce_bytes(step, engine.level(), data, next.layout.bytes(), next.type, args.op);
      };
      if (travels_as_it_is(next)) {
        reduce(bytes_of(tensors[next.members.front()]));
        continue;
      }
      members.clear();
      for (const std::size_t index : next.members) members.push_back(tensors[index]);
      move_slots<direction::to_flat>(engine, members, next.layout, buffer);
      reduce(buffer);
      for (std::size_t i = 0; i < members.size(); ++i) {
        if (repeated[next.members[i]]) members[i] = {};
      }
      move_slots<direction::from_flat>(engine, members, next.layout, buffer);
    }
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
