// The definitions of reduce/coalesced.hpp: each bucket is packed, transferred and unpacked.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/pack/cpu.hpp"
#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/coalesced/checks.hpp"
#include "lockstep/reduce/detail/coalesced/gather.hpp"
#include "lockstep/reduce/detail/coalesced/scatter.hpp"
#include "lockstep/reduce/detail/coalesced/transfers.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Calls `move(bytes, type)` for each transfer, packing before it and unpacking after as asked.
/// One that needs packing is first offered to `takes_over(transfer, buffer)`.
template <class Engine, class Move, class TakesOver>
void transfer_buckets(const collective_call& coll, Engine& engine, const list_plan& plan,
                      bool packs, bool unpacks, const Move& move, const TakesOver& takes_over) {
  // A lone contiguous tensor is transferred in place, unless the tensor is a repeat.
  const auto needs_buffer = [](const transfer& next) {
    return !sends_in_place(next) || next.targets[0].size() != next.sources[0].size();
  };
  std::int64_t largest = 0;
  for_each_transfer(plan, INT64_MAX, [&](const transfer& next) {
    if (needs_buffer(next)) {
      largest = std::max(largest, next.layout.bytes);
    } else {
      engine.probe()(coll.call(), "a tensor", next.sources[0]);
    }
  });
  workspace_scope scope(coll.call(), engine.workspace);
  std::byte* const buffer = scope.take(largest);
  with_list_diagnosis(coll, plan, [&] {
    for_each_transfer(plan, INT64_MAX, [&](const transfer& next) {
      const bool copies = needs_buffer(next);
      if (copies && takes_over(next, buffer)) return;
      if (copies && packs)
        copy_slots<direction::to_flat, /*Converts=*/false>(coll.call(), engine, next.sources,
                                                           next.layout, buffer);
      move(region{copies ? buffer : bytes_of(next.sources[0]), next.bytes()}, next.type);
      if (copies && unpacks)
        copy_slots<direction::from_flat, /*Converts=*/false>(coll.call(), engine, next.targets,
                                                             next.layout, buffer);
    });
  });
}

/// The host's planes scale a mean as they combine it. See cuda.cuh.
inline bool all_reduce_scaled(const collective_call& /*coll*/, cpu_engine& /*engine*/,
                              const transfer& /*next*/, std::byte* /*buffer*/,
                              op /*how*/) noexcept {
  return false;
}

/// The body of `all_reduce_coalesced` and of `all_reduce_coalesced_async`.
template <class Engine>
void all_reduce_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                     const all_reduce_coalesced_args& args) {
  const memory_space space = device_context_of(engine).space;
  begin_with_plan(coll, plan, reducing_list(coll.call(), plan, args.label, args.op), space,
                  use::write);
  if (coll.is_alone() && !is_logical(args.op) && coll.plane_for(space) == nullptr) return;
  const auto move = [&](region values, dtype type) {
    all_reduce_bytes(coll, engine, values, type, args.op);
  };
  transfer_buckets(coll, engine, plan, true, true, move,
                   [&](const transfer& next, std::byte* buffer) {
                     return all_reduce_scaled(coll, engine, next, buffer, args.op);
                   });
}

template <class Engine>
void broadcast_list(const collective_call& coll, Engine& engine, const list_plan& plan,
                    const broadcast_coalesced_args& args) {
  const int root = require_rank(coll, "root", args.root);
  begin_with_plan(coll, plan, rooted(call_terms{.label = args.label}, root),
                  device_context_of(engine).space, use::write);
  transfer_buckets(
      coll, engine, plan, root == coll.rank(), root != coll.rank(),
      [&](region values, dtype) { broadcast_bytes(coll, engine, values, root); },
      [](const transfer&, std::byte*) { return false; });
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
    all_gather_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::read, args),
                    args.out.given(), args.label);
  });
}

template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_gather_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"all_gather_coalesced", site}, comm, [&](const collective_call& coll) {
    all_gather_list(coll, engine_of(exec), access::internals(plan), args.out.given(), args.label);
  });
}

template <executor Exec>
void reduce_scatter_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                              const reduce_scatter_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"reduce_scatter_coalesced", site}, comm, [&](const collective_call& coll) {
    reduce_scatter_list(coll, engine_of(exec), plan_for<Exec>(coll, tensors, use::read, args),
                        args.out.given(), args.op, args.label);
  });
}

template <executor Exec>
void reduce_scatter_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                              const reduce_scatter_coalesced_args& args, call_site site) {
  using namespace detail;
  run_collective({"reduce_scatter_coalesced", site}, comm, [&](const collective_call& coll) {
    reduce_scatter_list(coll, engine_of(exec), access::internals(plan), args.out.given(), args.op,
                        args.label);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
