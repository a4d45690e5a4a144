// Joining the ranks' operands into an output that the caller has made.
#pragma once

#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"

namespace lockstep {

template <class Space = host>
struct all_gather_args {
  /// The operand's dtype. Its shape has a new first axis of `comm.size()`, or a first axis that is
  /// as long as all the ranks' together. The operand may be this rank's own part of it.
  any_output<Space> out;
  /// For unequal first axes: each rank's length. Every rank gives the same list.
  integer_list counts = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

template <class Space = host>
struct gather_args {
  /// As in `all_gather_args`. Only the root needs it, and the others' is not looked at.
  optional_operand<any_output<Space>> out = {};
  integer root = 0;
  integer_list counts = {};     ///< As in `all_gather_args`.
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

inline namespace LOCKSTEP_BUILD {

/// Writes every rank's `values` to `out`, in rank order. `gather_rows` finds the counts by itself.
template <executor Exec>
void all_gather(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
                const all_gather_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_gather", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const any_view& out = usable(coll.call(), "out", args.out);
    const division parts = begin_with_parts(coll, call_terms{.label = args.label},
                                            {"values", &ours}, {"out", &out}, args.counts);
    const flattened from(coll.call(), engine, engine.scratch, ours);
    const flattened to(coll.call(), engine, engine.staging, out);
    from.read();
    all_gather_bytes(coll, engine, from.data(), parts.of(to.data()));
    to.write_back();
  });
}

/// Writes every rank's `values` to the root's `out`, in rank order.
template <executor Exec>
void gather(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
            const gather_args<detail::space_of<Exec>>& args, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"gather", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const int root = require_rank(coll, "root", args.root);
    const bool is_root = root == coll.rank();
    if (is_root && !args.out.present) coll.call().refuse("out", "missing", "give it on the root");
    const any_view out = is_root ? usable(coll.call(), "out", args.out) : any_view();
    const division parts =
        begin_with_parts(coll, rooted(call_terms{.label = args.label}, root), {"values", &ours},
                         {"out", is_root ? &out : nullptr}, args.counts);
    const flattened from(coll.call(), engine, engine.scratch, ours);
    const flattened to(coll.call(), engine, engine.staging, out);
    from.read();
    all_to_all_bytes(
        coll, engine, [&](int rank) { return rank == root ? from.bytes() : region{}; },
        [&](int rank) { return is_root ? parts.part(to.data(), rank) : region{}; },
        parts.longest());
    to.write_back();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
