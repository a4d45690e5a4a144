// The definitions of reduce/async.hpp. Each keeps a copy of its arguments for the blocking call's
// body.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/reduce/async.hpp"
#include "lockstep/reduce/detail/async/start.hpp"
#include "lockstep/reduce/detail/coalesced/impl.hpp"
#include "lockstep/reduce/detail/collectives/impl.hpp"
#include "lockstep/reduce/detail/gather/impl.hpp"
#include "lockstep/reduce/detail/scatter/impl.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// The caller's label may be gone by the time that a call runs.
template <class Args>
Args with_label(Args args, std::string_view label) {
  args.label = label;
  return args;
}

inline std::vector<any_view> copy_of(const tensor_list& tensors) {
  return {tensors.begin(), tensors.end()};
}

/// The operand of a coalesced call: a plan, or else the copy of a list.
struct kept_list {
  std::vector<any_view> tensors;
  const list_plan* plan = nullptr;

  /// A list's plan is made in `room`, within the call, so that a refusal comes from `wait`.
  template <class Engine>
  const list_plan& plan_in(std::optional<list_plan>& room, const collective_call& coll,
                           Engine& engine, use usage, std::int64_t bucket_bytes) const {
    if (plan != nullptr) return *plan;
    return room.emplace(make_list_plan(coll.call(), tensors, device_context_of(engine).space, usage,
                                       bucket_bytes, coll.size()));
  }
};

template <class Engine>
pending start_on_list(Engine& own, communicator& comm, kept_list given,
                      const all_reduce_coalesced_args& args, call_site site) {
  auto body = [list = std::move(given), args](const collective_call& coll, Engine& engine,
                                              std::string_view label) {
    std::optional<list_plan> room;
    all_reduce_list(coll, engine, list.plan_in(room, coll, engine, use::write, args.bucket_bytes),
                    with_label(args, label));
  };
  return start_collective({"all_reduce_coalesced_async", site}, own, comm, args.label,
                          std::move(body));
}

template <class Engine>
pending start_on_list(Engine& own, communicator& comm, kept_list given,
                      const broadcast_coalesced_args& args, call_site site) {
  auto body = [list = std::move(given), args](const collective_call& coll, Engine& engine,
                                              std::string_view label) {
    std::optional<list_plan> room;
    broadcast_list(coll, engine, list.plan_in(room, coll, engine, use::write, args.bucket_bytes),
                   with_label(args, label));
  };
  return start_collective({"broadcast_coalesced_async", site}, own, comm, args.label,
                          std::move(body));
}

template <class Engine>
pending start_on_list(Engine& own, communicator& comm, kept_list given,
                      const all_gather_coalesced_args& args, call_site site) {
  auto body = [list = std::move(given), outs = copy_of(args.out.given()),
               bytes = args.bucket_bytes](const collective_call& coll, Engine& engine,
                                          std::string_view label) {
    std::optional<list_plan> room;
    all_gather_list(coll, engine, list.plan_in(room, coll, engine, use::read, bytes), outs, label);
  };
  return start_collective({"all_gather_coalesced_async", site}, own, comm, args.label,
                          std::move(body));
}

template <class Engine>
pending start_on_list(Engine& own, communicator& comm, kept_list given,
                      const reduce_scatter_coalesced_args& args, call_site site) {
  auto body = [list = std::move(given), outs = copy_of(args.out.given()), how = args.op,
               bytes = args.bucket_bytes](const collective_call& coll, Engine& engine,
                                          std::string_view label) {
    std::optional<list_plan> room;
    reduce_scatter_list(coll, engine, list.plan_in(room, coll, engine, use::read, bytes), outs, how,
                        label);
  };
  return start_collective({"reduce_scatter_coalesced_async", site}, own, comm, args.label,
                          std::move(body));
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
pending all_reduce_async(Exec& exec, communicator& comm,
                         const collective_output<typename Exec::space>& values,
                         const all_reduce_args& args, call_site site) {
  using namespace detail;
  return start_collective(
      {"all_reduce_async", site}, engine_of(exec), comm, args.label,
      [values, args](const collective_call& coll, auto& engine, std::string_view label) {
        all_reduce_view(coll, engine, values, with_label(args, label));
      });
}

template <executor Exec>
pending broadcast_async(Exec& exec, communicator& comm,
                        const collective_output<typename Exec::space>& values,
                        const broadcast_args& args, call_site site) {
  using namespace detail;
  return start_collective(
      {"broadcast_async", site}, engine_of(exec), comm, args.label,
      [values, args](const collective_call& coll, auto& engine, std::string_view label) {
        broadcast_view(coll, engine, values, with_label(args, label));
      });
}

template <executor Exec>
pending all_gather_async(Exec& exec, communicator& comm,
                         const collective_input<typename Exec::space>& values,
                         const all_gather_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  return start_collective(
      {"all_gather_async", site}, engine_of(exec), comm, args.label,
      [values, args](const collective_call& coll, auto& engine, std::string_view label) {
        all_gather_view(coll, engine, values, with_label(args, label));
      });
}

template <executor Exec>
pending reduce_scatter_async(Exec& exec, communicator& comm,
                             const collective_input<typename Exec::space>& values,
                             const reduce_scatter_args<typename Exec::space>& args,
                             call_site site) {
  using namespace detail;
  return start_collective(
      {"reduce_scatter_async", site}, engine_of(exec), comm, args.label,
      [values, args](const collective_call& coll, auto& engine, std::string_view label) {
        reduce_scatter_view(coll, engine, values, with_label(args, label));
      });
}

template <executor Exec>
pending all_reduce_coalesced_async(Exec& exec, communicator& comm, const tensor_list& tensors,
                                   const all_reduce_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {copy_of(tensors)}, args, site);
}

template <executor Exec>
pending all_reduce_coalesced_async(Exec& exec, communicator& comm, const coalesced_plan& plan,
                                   const all_reduce_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {{}, &access::internals(plan)}, args, site);
}

template <executor Exec>
pending broadcast_coalesced_async(Exec& exec, communicator& comm, const tensor_list& tensors,
                                  const broadcast_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {copy_of(tensors)}, args, site);
}

template <executor Exec>
pending broadcast_coalesced_async(Exec& exec, communicator& comm, const coalesced_plan& plan,
                                  const broadcast_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {{}, &access::internals(plan)}, args, site);
}

template <executor Exec>
pending all_gather_coalesced_async(Exec& exec, communicator& comm, const tensor_list& tensors,
                                   const all_gather_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {copy_of(tensors)}, args, site);
}

template <executor Exec>
pending all_gather_coalesced_async(Exec& exec, communicator& comm, const coalesced_plan& plan,
                                   const all_gather_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {{}, &access::internals(plan)}, args, site);
}

template <executor Exec>
pending reduce_scatter_coalesced_async(Exec& exec, communicator& comm, const tensor_list& tensors,
                                       const reduce_scatter_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {copy_of(tensors)}, args, site);
}

template <executor Exec>
pending reduce_scatter_coalesced_async(Exec& exec, communicator& comm, const coalesced_plan& plan,
                                       const reduce_scatter_coalesced_args& args, call_site site) {
  using namespace detail;
  return start_on_list(engine_of(exec), comm, {{}, &access::internals(plan)}, args, site);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
