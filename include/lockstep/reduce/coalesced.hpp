// Collectives on many tensors of any dtypes, shapes and strides, each as one checked call.
//
// The tensors travel in buckets of one dtype. The ranks must list the same dtypes and shapes in the
// same order; if they do not, the mismatch names the first tensor that differs. Each call takes a
// list, or a `coalesced_plan` made from one, whose `bucket_bytes` then holds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/core/arguments.hpp"
#include "lockstep/pack/pack.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"

namespace lockstep {

struct all_reduce_coalesced_args {
  lockstep::op op = lockstep::op::sum;
  integer bucket_bytes = default_bucket_bytes;  ///< As in `bucket_options`. It changes no result.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct broadcast_coalesced_args {
  integer root = 0;
  integer bucket_bytes = default_bucket_bytes;
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

struct all_gather_coalesced_args {
  /// One for each tensor, as in `all_gather_args`. They may overlap the tensors in any way.
  required_argument<tensor_list, any_view> out;
  integer bucket_bytes = default_bucket_bytes;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail::inline LOCKSTEP_BUILD {

/// Calls `transfer(bytes, type)` on each bucket, packing before it and unpacking after as asked.
template <class Engine, class Transfer>
void for_each_bucket(const collective_call& coll, Engine& engine, const list_plan& plan, bool packs,
                     bool unpacks, const Transfer& transfer) {
  const auto needs_buffer = [](const list_plan::load& next) {
    return next.sources.size() > 1 || !next.sources.front().is_contiguous() ||
           !next.last_mentions.empty();
  };
  std::int64_t largest = 0;
  for (const list_plan::load& next : plan.loads()) {
    if (needs_buffer(next)) largest = std::max(largest, next.layout.bytes());
  }
  std::byte* const buffer = engine.staging.reserve(coll.call(), largest);
  plan.naming_differences(coll, [&] {
    for (const list_plan::load& next : plan.loads()) {
      // A lone tensor goes at its own length, so that one rank can pack it and another need not.
      const std::int64_t bytes =
          next.sources.size() == 1 ? next.sources.front().size_bytes() : next.layout.bytes();
      if (!needs_buffer(next)) {
        transfer(region{bytes_of(next.sources.front()), bytes}, next.type);
        continue;
      }
      if (packs)
        move_slots<direction::to_flat>(coll.call(), engine, next.sources, next.layout, buffer);
      transfer(region{buffer, bytes}, next.type);
      if (unpacks)
        move_slots<direction::from_flat>(coll.call(), engine, next.targets(), next.layout, buffer);
    }
  });
}

template <class Engine>
void all_reduce_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     const all_reduce_coalesced_args& args) {
  const memory_space space = device_context_of(engine).space;
  plan.begin(coll, reducing(coll.call(), call_terms{.label = args.label}, args.op), space,
             use::write);
  if (coll.is_alone() && !is_logical(args.op) && coll.plane_for(space) == nullptr) return;
  for_each_bucket(coll, engine, plan, true, true, [&](region values, dtype type) {
    all_reduce_bytes(coll, engine, values, type, args.op);
  });
}

template <class Engine>
void broadcast_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                    const broadcast_coalesced_args& args) {
  const int root = require_rank(coll, "root", args.root);
  plan.begin(coll, rooted(call_terms{.label = args.label}, root), device_context_of(engine).space,
             use::write);
  for_each_bucket(coll, engine, plan, root == coll.rank(), root != coll.rank(),
                  [&](region values, dtype) { broadcast_bytes(coll, engine, values, root); });
}

/// The part of a checked `out` that holds `rank`'s copy of `like`.
LOCKSTEP_LAZY
any_view part_of(const any_view& out, const any_view& like, int rank) {
  if (like.size() == 0) return {};
  const bool stacked = out.rank() > like.rank();
  const std::int64_t first = rank * (stacked ? 1 : like.extents()[0]) * out.strides()[0];
  return any_view({.data = bytes_of(out) + first * size_of(out.type()),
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
  if (outs.size() != plan.length()) {
    call.refuse_shape("out", text("a list of ", outs.size()), "there are",
                      text(plan.length(), " tensors"), "give one for each");
  }
  require_each_usable(call, "out", outs, {space, holds::anything, per::anything, use::write});
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for (const list_plan::load& next : plan.loads()) {
    total = checked_add(call, total, next.layout.bytes());
    largest = std::max(largest, next.layout.bytes());
    for (std::size_t i = 0; i < next.members.size(); ++i) {
      const any_view& out = outs[next.members[i]];
      if (out.type() == next.type && holds_equal_parts(out, next.sources[i], coll.size())) continue;
      const std::string name = text("out[", next.members[i], "]");
      require_same_type(call, name, out, "its tensor", next.sources[i]);
      require_equal_parts(call, name, out, next.sources[i], coll.size());
    }
  }
  plan.begin(coll, call_terms{.label = args.label}, space, use::read);
  // All is read before anything is written, which is what lets the two lists overlap.
  std::byte* const packed = engine.staging.reserve(
      call, checked_add(call, total, checked_multiply(call, largest, coll.size())));
  std::byte* const gathered = packed + total;
  std::byte* mine = packed;
  for (const list_plan::load& next : plan.loads()) {
    move_slots<direction::to_flat>(coll.call(), engine, next.sources, next.layout, mine);
    mine += next.layout.bytes();
  }
  mine = packed;
  plan.naming_differences(coll, [&] {
    for (const list_plan::load& next : plan.loads()) {
      const division shares(next.layout.bytes());
      all_gather_bytes(coll, engine, mine, shares.of(gathered));
      mine += next.layout.bytes();
      for (int rank = 0; rank < coll.size(); ++rank) {
        std::vector<any_view>& parts = plan.spare_views();
        parts.clear();
        for (std::size_t i = 0; i < next.members.size(); ++i)
          parts.push_back(part_of(outs[next.members[i]], next.sources[i], rank));
        move_slots<direction::from_flat>(coll.call(), engine, parts, next.layout,
                                         shares.part(gathered, rank).data);
      }
    }
  });
}

/// A plan for one call.
template <class Exec, class Args>
list_plan plan_for(const collective_call& coll, view_span tensors, use usage, const Args& args) {
  return {coll.call(), tensors, space_of<Exec>::value, usage, args.bucket_bytes, coll.size()};
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// `all_reduce` on each tensor. One that is listed twice is reduced once; tensors that overlap
/// otherwise are refused.
template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_reduce_coalesced_args& args = {},
                          call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_reduce_coalesced", site}, comm, [&](const collective_call& coll) {
    all_reduce_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::write, args), args);
  });
}

template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_reduce_coalesced_args& args = {},
                          call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_reduce_coalesced", site}, comm, [&](const collective_call& coll) {
    all_reduce_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

/// `broadcast` on each tensor, with the same rule for overlaps.
template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                         const broadcast_coalesced_args& args = {},
                         call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"broadcast_coalesced", site}, comm, [&](const collective_call& coll) {
    broadcast_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::write, args), args);
  });
}

template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                         const broadcast_coalesced_args& args = {},
                         call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"broadcast_coalesced", site}, comm, [&](const collective_call& coll) {
    broadcast_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

/// `all_gather` of each tensor into its `out`. Where outputs overlap each other, either may win.
template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_gather_coalesced_args& args,
                          call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_gather_coalesced", site}, comm, [&](const collective_call& coll) {
    all_gather_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::read, args), args);
  });
}

template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_gather_coalesced_args& args,
                          call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_gather_coalesced", site}, comm, [&](const collective_call& coll) {
    all_gather_list(coll, engine_of(exec), access::internals(plan), args);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
