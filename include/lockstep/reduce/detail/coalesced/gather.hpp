// The body of `all_gather_coalesced`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/pack/detail/pack/cpu.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/coalesced/checks.hpp"
#include "lockstep/reduce/detail/coalesced/outputs.hpp"
#include "lockstep/reduce/detail/coalesced/transfers.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Whether writing the outputs could change a tensor before it is sent. It cannot if each tensor
/// that lies within an output's bounds is this rank's own part of it, and is what goes there.
LOCKSTEP_LAZY
bool outputs_may_overwrite(const list_plan& plan, view_span outs, int rank) {
  return any_bounds_meet(plan, outs, [&](const listed_pair& read, const listed_pair& written) {
    const any_view& sent = *written.tensor;
    return !same_elements(*read.tensor, sent) ||
           !same_elements(sent, part_of(outs[written.index], sent, rank));
  });
}

/// `packed` is null unless the tensors have been packed already. `buffer` has room for what is not
/// in place: a part for each rank, or only this rank's.
template <class Engine>
void gather_transfer(const collective_call& coll, Engine& engine, const transfer& next,
                     view_span outs, const std::byte* packed, std::byte* buffer,
                     std::vector<any_view>& parts) {
  const call_info& call = coll.call();
  const bool in_place = receives_in_place(next, outs);
  const any_view& first_out = outs[next.members[0]];
  const auto place_of = [&](int rank) {
    return region{
        in_place ? bytes_of(first_out) + rank * next.bytes() : buffer + rank * next.layout.bytes,
        next.bytes()};
  };
  if (in_place) engine.probe()(call, "an output", first_out);
  if (packed == nullptr && sends_in_place(next)) {
    engine.probe()(call, "a tensor", next.sources[0]);
    packed = bytes_of(next.sources[0]);
  } else if (packed == nullptr) {
    std::byte* const own = in_place ? buffer : place_of(coll.rank()).data;
    copy_slots<direction::to_flat, /*Converts=*/false>(call, engine, next.sources, next.layout,
                                                       own);
    packed = own;
  }
  all_gather_bytes(coll, engine, packed, place_of);
  for (int rank = 0; rank < coll.size() && !in_place; ++rank) {
    parts.clear();
    for (std::size_t i = 0; i < next.members.size(); ++i)
      parts.push_back(part_of(outs[next.members[i]], next.sources[i], rank));
    copy_slots<direction::from_flat, /*Converts=*/false>(call, engine, parts, next.layout,
                                                         place_of(rank).data);
  }
}

template <class Engine>
void all_gather_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     view_span outs, std::string_view label) {
  const call_info& call = coll.call();
  const memory_space space = device_context_of(engine).space;
  require_list_outputs(coll, plan, outs, space, /*gathers=*/true);
  begin_with_plan(coll, plan, call_terms{.label = label}, space, use::read);
  // All ranks' parts of a transfer together fill one bucket.
  const std::int64_t share = plan.bucket_bytes / coll.size() / slot_alignment * slot_alignment;
  const auto for_each = [&](function_ref<void(const transfer&)> visit) {
    for_each_transfer(plan, plan.bucket_bytes == 0 ? INT64_MAX : share, visit);
  };
  const bool packs_first = outputs_may_overwrite(plan, outs, coll.rank());
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for_each([&](const transfer& next) {
    const int copies = !receives_in_place(next, outs) ? coll.size() : sends_in_place(next) ? 0 : 1;
    largest = std::max(largest, checked_multiply(call, next.layout.bytes, copies));
    if (packs_first) total = checked_add(call, total, next.layout.bytes);
  });
  workspace_scope scope(call, engine.workspace);
  std::byte* const buffer = scope.take(checked_add(call, largest, total));
  std::byte* packed = nullptr;
  if (packs_first) {
    packed = buffer + largest;
    for_each([&](const transfer& next) {
      copy_slots<direction::to_flat, /*Converts=*/false>(call, engine, next.sources, next.layout,
                                                         packed);
      packed += next.layout.bytes;
    });
    packed -= total;
  }
  with_list_diagnosis(coll, plan, [&] {
    for_each([&](const transfer& next) {
      gather_transfer(coll, engine, next, outs, packed, buffer, plan.spare_views);
      if (packs_first) packed += next.layout.bytes;
    });
  });
  engine.conclude(call);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
