// Collectives that work in place on one view of any dtype, shape and strides.
//
// In all the collectives on views, the ranks must agree on dtype, shape, reduction, root and place,
// and strides are each rank's own affair. If a rank fails in the middle of a long transfer, the
// call throws and its output may be partly written.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"
#include "lockstep/reduce/gather.hpp"
#include "lockstep/reduce/scatter.hpp"

namespace lockstep {

struct all_reduce_args {
  lockstep::op op = lockstep::op::sum;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct reduce_args {
  lockstep::op op = lockstep::op::sum;
  integer root = 0;
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

struct broadcast_args {
  integer root = 0;
  std::string_view label = {};  ///< As in `reduce_args`.
};

namespace detail::inline LOCKSTEP_BUILD {

template <class Engine, class Field>
void all_reduce_view(const collective_call& coll, Engine& engine, const Field& values,
                     const all_reduce_args& args) {
  const any_view& ours = usable(coll.call(), "values", values);
  const flattened flat(coll.call(), engine, engine.staging, ours);
  call_terms terms = terms_for(ours, args.label);
  terms.reduction = checked_name(coll.call(), args.op);
  coll.begin(terms);
  flat.read();
  all_reduce_bytes(coll, engine, flat.bytes(), ours.type(), args.op);
  flat.write_back();
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// Replaces `values` on every rank by the element-wise reduction over all ranks.
template <executor Exec>
void all_reduce(Exec& exec, communicator& comm, const any_output<detail::space_of<Exec>>& values,
                const all_reduce_args& args = {}, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_reduce", site}, comm, [&](const collective_call& coll) {
    all_reduce_view(coll, engine_of(exec), values, args);
  });
}

/// The same, on the root only. The other ranks' `values` stay as they are.
template <executor Exec>
void reduce(Exec& exec, communicator& comm, const any_output<detail::space_of<Exec>>& values,
            const reduce_args& args = {}, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"reduce", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const int root = require_rank(coll, "root", args.root);
    const flattened flat(coll.call(), engine, engine.staging, ours);
    coll.begin(reducing(coll.call(), rooted(terms_for(ours, args.label), root), args.op));
    flat.read();
    reduce_scatter_bytes(
        coll, engine, [&](int rank) { return rank == root ? flat.bytes() : region{}; }, flat.data(),
        ours.type(), args.op);
    if (root == coll.rank()) flat.write_back();
  });
}

/// Replaces `values` on every rank by the root's.
template <executor Exec>
void broadcast(Exec& exec, communicator& comm, const any_output<detail::space_of<Exec>>& values,
               const broadcast_args& args = {}, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"broadcast", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const int root = require_rank(coll, "root", args.root);
    const flattened flat(coll.call(), engine, engine.staging, ours);
    coll.begin(rooted(terms_for(ours, args.label), root));
    if (root == coll.rank()) flat.read();
    broadcast_bytes(coll, engine, flat.bytes(), root);
    if (root != coll.rank()) flat.write_back();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
