// The body of `reduce_scatter_coalesced`. A message has one packed layout of parts for each rank.
#pragma once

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

/// The layout of one rank's parts of a transfer. It lasts until this thread's next call.
LOCKSTEP_LAZY
layout_ref layout_of_parts(const transfer& next, int ranks) {
  thread_local std::vector<slot> slots;  // Kept, so that a call with a plan allocates nothing.
  slots.clear();
  layout_ref parts = next.layout;
  parts.origin = parts.bytes = 0;
  for (const slot& whole : next.layout.slots) {
    slots.push_back({whole.type, whole.count / ranks, parts.bytes});
    parts.bytes = padded_bytes(slots.back().end());
  }
  parts.slots = slots;
  return parts;
}

template <class Engine>
void scatter_transfer(const collective_call& coll, Engine& engine, const transfer& next,
                      view_span outs, op how, std::vector<any_view>& parts) {
  const call_info& call = coll.call();
  const layout_ref layout = layout_of_parts(next, coll.size());
  const any_view& first_out = outs[next.members[0]];
  const std::int64_t bytes = next.is_lone() ? first_out.size_bytes() : layout.bytes;
  const bool packs = !sends_in_place(next);
  const bool unpacks = !receives_in_place(next, outs);
  if (!packs) engine.probe()(call, "a tensor", next.sources[0]);
  if (!unpacks) engine.probe()(call, "an output", first_out);
  workspace_scope scope(call, engine.workspace);
  std::byte* const buffer = scope.take(packs ? coll.size() * layout.bytes : unpacks ? bytes : 0);
  const auto part_for = [&](int rank) {
    return region{packs ? buffer + rank * layout.bytes : bytes_of(next.sources[0]) + rank * bytes,
                  bytes};
  };
  for (int rank = 0; rank < coll.size() && packs; ++rank) {
    parts.clear();
    for (std::size_t i = 0; i < next.members.size(); ++i)
      parts.push_back(part_of(next.sources[i], outs[next.members[i]], rank));
    copy_slots<direction::to_flat, /*Converts=*/false>(call, engine, parts, layout,
                                                       part_for(rank).data);
  }
  std::byte* const result = !unpacks ? bytes_of(first_out)
                            : packs  ? part_for(coll.rank()).data
                                     : buffer;
  reduce_scatter_bytes(coll, engine, part_for, result, next.type, how);
  if (!unpacks) return;
  parts.clear();
  for (const std::size_t index : next.members) parts.push_back(outs[index]);
  copy_slots<direction::from_flat, /*Converts=*/false>(call, engine, parts, layout, result);
}

template <class Engine>
void reduce_scatter_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                         view_span outs, op how, std::string_view label) {
  const call_info& call = coll.call();
  const memory_space space = device_context_of(engine).space;
  require_list_outputs(coll, plan, outs, space, /*gathers=*/false);
  any_bounds_meet(plan, outs, [&](const listed_pair& read, const listed_pair& written) {
    const any_view& out = outs[written.index];
    const bool is_own_part =
        read.index == written.index && same_elements(out, part_of(*read.tensor, out, coll.rank()));
    if (is_own_part || !overlap(*read.tensor, out)) return false;
    call.refuse(text("out[", written.index, "]"),
                text("in memory that overlaps tensors[", read.index, "]"),
                "an output may only be this rank's own part of its own tensor");
  });
  begin_with_plan(coll, plan, reducing_list(call, plan, label, how), space, use::read);
  with_list_diagnosis(coll, plan, [&] {
    for_each_transfer(plan, INT64_MAX, [&](const transfer& next) {
      scatter_transfer(coll, engine, next, outs, how, plan.spare_views);
    });
  });
  engine.conclude(call);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
