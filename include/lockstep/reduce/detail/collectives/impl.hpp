// The definitions of reduce/collectives.hpp.
#pragma once

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/collectives.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// The body of `all_reduce` and of `all_reduce_async`.
template <class Engine, class Field>
void all_reduce_view(const collective_call& coll, Engine& engine, const Field& values,
                     const all_reduce_args& args) {
  const any_view& ours = usable(coll.call(), "values", values);
  const contiguous_operand flat(coll.call(), engine, ours);
  call_terms terms = terms_for(ours, args.label);
  terms.reduction = checked_name(coll.call(), args.op);
  reduced_type(coll.call(), "values", ours.type(), args.op);
  coll.begin(terms);
  flat.read();
  all_reduce_bytes(coll, engine, flat.bytes(), ours.type(), args.op);
  flat.write_back();
}

/// The body of `broadcast` and of `broadcast_async`.
template <class Engine, class Field>
void broadcast_view(const collective_call& coll, Engine& engine, const Field& values,
                    const broadcast_args& args) {
  const any_view& ours = usable(coll.call(), "values", values);
  const int root = require_rank(coll, "root", args.root);
  const contiguous_operand flat(coll.call(), engine, ours);
  coll.begin(rooted(terms_for(ours, args.label), root));
  if (root == coll.rank()) flat.read();
  broadcast_bytes(coll, engine, flat.bytes(), root);
  if (root != coll.rank()) flat.write_back();
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void all_reduce(Exec& exec, communicator& comm,
                const collective_output<typename Exec::space>& values, const all_reduce_args& args,
                call_site site) {
  using namespace detail;
  run_collective({"all_reduce", site}, comm, [&](const collective_call& coll) {
    all_reduce_view(coll, engine_of(exec), values, args);
  });
}

template <executor Exec>
void reduce(Exec& exec, communicator& comm, const collective_output<typename Exec::space>& values,
            const reduce_args& args, call_site site) {
  using namespace detail;
  run_collective({"reduce", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const int root = require_rank(coll, "root", args.root);
    const contiguous_operand flat(coll.call(), engine, ours);
    coll.begin(
        reducing(coll.call(), rooted(terms_for(ours, args.label), root), args.op, "values", ours));
    flat.read();
    reduce_scatter_bytes(
        coll, engine, [&](int rank) { return rank == root ? flat.bytes() : region{}; }, flat.data(),
        ours.type(), args.op);
    if (root == coll.rank()) flat.write_back();
  });
}

template <executor Exec>
void broadcast(Exec& exec, communicator& comm,
               const collective_output<typename Exec::space>& values, const broadcast_args& args,
               call_site site) {
  using namespace detail;
  run_collective({"broadcast", site}, comm, [&](const collective_call& coll) {
    broadcast_view(coll, engine_of(exec), values, args);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
