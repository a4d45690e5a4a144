// The definitions of reduce/gather.hpp.
#pragma once

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/gather.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// The body of `all_gather` and of `all_gather_async`.
template <class Engine, class Field, class Space>
void all_gather_view(const collective_call& coll, Engine& engine, const Field& values,
                     const all_gather_args<Space>& args) {
  const any_view& ours = usable(coll.call(), "values", values);
  const any_view& out = usable(coll.call(), "out", args.out);
  const rank_partition parts = begin_partitioned(coll, call_terms{.label = args.label},
                                                 {"values", &ours}, {"out", &out}, args.counts);
  const contiguous_operand from(coll.call(), engine, ours);
  const contiguous_operand to(coll.call(), engine, out);
  from.read();
  all_gather_bytes(coll, engine, from.data(), parts.of(to.data()));
  to.write_back();
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void all_gather(Exec& exec, communicator& comm,
                const collective_input<typename Exec::space>& values,
                const all_gather_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"all_gather", site}, comm, [&](const collective_call& coll) {
    all_gather_view(coll, engine_of(exec), values, args);
  });
}

template <executor Exec>
void gather(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
            const gather_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"gather", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const int root = require_rank(coll, "root", args.root);
    const bool is_root = root == coll.rank();
    if (is_root && !args.out.present) coll.call().refuse("out", "missing", "give it on the root");
    const any_view out = is_root ? usable(coll.call(), "out", args.out) : any_view();
    const rank_partition parts =
        begin_partitioned(coll, rooted(call_terms{.label = args.label}, root), {"values", &ours},
                          {"out", is_root ? &out : nullptr}, args.counts);
    const contiguous_operand from(coll.call(), engine, ours);
    const contiguous_operand to(coll.call(), engine, out);
    from.read();
    all_to_all_bytes(
        coll, engine, [&](int rank) { return rank == root ? from.bytes() : region{}; },
        [&](int rank) { return is_root ? parts.part(to.data(), rank) : region{}; },
        parts.longest());
    to.write_back();
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
