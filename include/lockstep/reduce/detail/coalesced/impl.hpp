// The definitions of reduce/coalesced.hpp: each bucket is packed, transferred and unpacked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/pack/cpu.hpp"
#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/coalesced/checks.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Calls `visit(bucket, tensors to pack, tensors to unpack into)` on each bucket in sending order.
template <class Visit>
void for_each_bucket(const list_plan& plan, const Visit& visit) {
  const any_view* const sources = plan.sources.data();
  const any_view* const targets = plan.targets.empty() ? sources : plan.targets.data();
  std::size_t first = 0;
  for (const bucket& next : plan.buckets) {
    const std::size_t count = next.members.size();
    visit(next, view_span(sources + first, count), view_span(targets + first, count));
    first += count;
  }
}

/// Calls `transfer(bytes, type)` on each bucket, packing before it and unpacking after as asked.
template <class Engine, class Transfer>
void transfer_buckets(const collective_call& coll, Engine& engine, const list_plan& plan,
                      bool packs, bool unpacks, const Transfer& transfer) {
  // A bucket of one contiguous tensor is transferred in place, unless the tensor is a repeat.
  const auto needs_buffer = [](view_span sources, view_span targets) {
    return sources.size() > 1 || !sources[0].is_contiguous() ||
           targets[0].size() != sources[0].size();
  };
  std::int64_t largest = 0;
  for_each_bucket(plan, [&](const bucket& next, view_span sources, view_span targets) {
    if (needs_buffer(sources, targets)) largest = std::max(largest, next.layout.bytes());
  });
  workspace_scope scope(coll.call(), engine.workspace);
  std::byte* const buffer = scope.take(largest);
  with_list_diagnosis(coll, plan, [&] {
    for_each_bucket(plan, [&](const bucket& next, view_span sources, view_span targets) {
      const bool copies = needs_buffer(sources, targets);
      // A lone tensor goes at its own length, so that one rank can pack it and another need not.
      const std::int64_t bytes =
          sources.size() == 1 ? sources[0].size_bytes() : next.layout.bytes();
      if (copies && packs)
        copy_slots<direction::to_flat, /*Converts=*/false>(coll.call(), engine, sources,
                                                           next.layout, buffer);
      transfer(region{copies ? buffer : bytes_of(sources[0]), bytes}, next.type);
      if (copies && unpacks)
        copy_slots<direction::from_flat, /*Converts=*/false>(coll.call(), engine, targets,
                                                             next.layout, buffer);
    });
  });
}

/// The body of `all_reduce_coalesced` and of `all_reduce_coalesced_async`.
template <class Engine>
void all_reduce_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     const all_reduce_coalesced_args& args) {
  const memory_space space = device_context_of(engine).space;
  begin_with_plan(coll, plan, reducing(coll.call(), call_terms{.label = args.label}, args.op),
                  space, use::write);
  if (coll.is_alone() && !is_logical(args.op) && coll.plane_for(space) == nullptr) return;
  transfer_buckets(coll, engine, plan, true, true, [&](region values, dtype type) {
    all_reduce_bytes(coll, engine, values, type, args.op);
  });
}

template <class Engine>
void broadcast_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                    const broadcast_coalesced_args& args) {
  const int root = require_rank(coll, "root", args.root);
  begin_with_plan(coll, plan, rooted(call_terms{.label = args.label}, root),
                  device_context_of(engine).space, use::write);
  transfer_buckets(coll, engine, plan, root == coll.rank(), root != coll.rank(),
                   [&](region values, dtype) { broadcast_bytes(coll, engine, values, root); });
}

/// The part of a checked `out` that holds `rank`'s copy of `like`.
LOCKSTEP_LAZY
any_view part_of(const any_view& out, const any_view& like, int rank) {
  if (like.size() == 0) return {};
  const bool stacked = out.rank() > like.rank();
  const std::int64_t first = rank * (stacked ? 1 : like.extents()[0]) * out.strides()[0];
  return any_view(any_view_args{.data = bytes_of(out) + first * size_of(out.type()),
                                .type = out.type(),
                                .extents = like.extents(),
                                .strides = out.strides().subspan(stacked ? 1 : 0),
                                .space = out.space(),
                                .writable = true});
}

template <class Engine>
void all_gather_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     const all_gather_coalesced_args& args) {
  const call_info& call = coll.call();
  const memory_space space = device_context_of(engine).space;
  const view_span outs = args.out.given();
  if (outs.size() != plan.sources.size()) {
    call.refuse_shape("out", text("a list of ", outs.size()), "there are",
                      text(plan.sources.size(), " tensors"), "give one for each");
  }
  require_each_usable(call, "out", outs, {space, holds::anything, per::anything, use::write});
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for_each_bucket(plan, [&](const bucket& next, view_span sources, view_span) {
    total = checked_add(call, total, next.layout.bytes());
    largest = std::max(largest, next.layout.bytes());
    for (std::size_t i = 0; i < next.members.size(); ++i) {
      const any_view& out = outs[next.members[i]];
      if (out.type() == next.type && holds_equal_parts(out, sources[i], coll.size())) continue;
      const std::string name = text("out[", next.members[i], "]");
      require_same_type(call, name, out, "its tensor", sources[i]);
      require_equal_parts(call, name, out, sources[i], coll.size());
    }
  });
  begin_with_plan(coll, plan, call_terms{.label = args.label}, space, use::read);
  workspace_scope scope(call, engine.workspace);
  // Every tensor is packed before any output is written, so the two lists may overlap.
  std::byte* const packed =
      scope.take(checked_add(call, total, checked_multiply(call, largest, coll.size())));
  std::byte* const gathered = packed + total;
  std::byte* mine = packed;
  for_each_bucket(plan, [&](const bucket& next, view_span sources, view_span) {
    copy_slots<direction::to_flat, /*Converts=*/false>(coll.call(), engine, sources, next.layout,
                                                       mine);
    mine += next.layout.bytes();
  });
  mine = packed;
  with_list_diagnosis(coll, plan, [&] {
    for_each_bucket(plan, [&](const bucket& next, view_span sources, view_span) {
      const rank_partition shares(next.layout.bytes());
      all_gather_bytes(coll, engine, mine, shares.of(gathered));
      mine += next.layout.bytes();
      for (int rank = 0; rank < coll.size(); ++rank) {
        std::vector<any_view>& parts = plan.spare_views;
        parts.clear();
        for (std::size_t i = 0; i < next.members.size(); ++i)
          parts.push_back(part_of(outs[next.members[i]], sources[i], rank));
        copy_slots<direction::from_flat, /*Converts=*/false>(
            coll.call(), engine, parts, next.layout, shares.part(gathered, rank).data);
      }
    });
  });
}

/// A plan for one call.
template <class Exec, class Args>
list_plan plan_for(const collective_call& coll, const tensor_list& tensors, use usage,
                   const Args& args) {
  return make_list_plan(coll.call(), tensors, Exec::space::value, usage, args.bucket_bytes,
                        coll.size());
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_reduce_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"all_reduce_coalesced", site}, comm, [&](const collective_call& coll) {
    all_reduce_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::write, args), args);
  });
}

template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_reduce_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"all_reduce_coalesced", site}, comm, [&](const collective_call& coll) {
    all_reduce_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                         const broadcast_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"broadcast_coalesced", site}, comm, [&](const collective_call& coll) {
    broadcast_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::write, args), args);
  });
}

template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                         const broadcast_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"broadcast_coalesced", site}, comm, [&](const collective_call& coll) {
    broadcast_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_gather_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"all_gather_coalesced", site}, comm, [&](const collective_call& coll) {
    all_gather_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::read, args), args);
  });
}

template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_gather_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"all_gather_coalesced", site}, comm, [&](const collective_call& coll) {
    all_gather_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
