// Collectives on one view of any dtype, shape and strides.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/exchange.hpp"
#include "lockstep/tensor/field.hpp"

namespace lockstep {

struct all_reduce_args {
  lockstep::op op = lockstep::op::sum;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

template <class Space = host>
struct all_gather_args {
  /// The operand's dtype. Its shape has a new first axis of `comm.size()`, or a first axis that is
  /// `comm.size()` times as long. The operand may be this rank's own part of it.
  detail::any_output<Space> out;
  std::string_view label = {};  ///< As in `all_reduce_args`.
};

struct broadcast_args {
  integer root = 0;
  std::string_view label = {};  ///< Broadcasts match from any line, if their labels are equal.
};

namespace detail {

inline void require_gathered_shape(const context& call, const any_view& values, const any_view& out,
                                   int ranks) {
  if (out.type() != values.type()) {
    call.refuse("out", name_of(out.type()), text("give it the operand's ", name_of(values.type())));
  }
  const extent_span ours = values.extents();
  const extent_span all = out.extents();
  const bool stacked =
      all.size() == ours.size() + 1 && all[0] == ranks && std::ranges::equal(all.subspan(1), ours);
  const bool joined = all.size() == ours.size() && !all.empty() && all[0] % ranks == 0 &&
                      all[0] / ranks == ours[0] &&
                      std::ranges::equal(all.subspan(1), ours.subspan(1));
  if (stacked || joined) return;
  std::vector<std::int64_t> wanted(ours.begin(), ours.end());
  wanted.insert(wanted.begin(), ranks);
  call.refuse_shape("out", out.shape_text(), "must be", describe_shape(wanted),
                    "give it that shape, or join its first two axes");
}

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Replaces `values` on every rank by the element-wise reduction over all ranks.
/// The ranks must agree on dtype, shape, reduction and place. If a rank fails during a transfer of
/// more than 256 KiB, the call throws and `values` may be partly reduced.
template <executor Exec>
void all_reduce(Exec& exec, communicator& comm,
                const detail::any_output<detail::space_of<Exec>>& values,
                const all_reduce_args& args = {}, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_reduce", site}, comm, [&](const collective& step) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(step.call(), "values", values);
    const flattened<> flat(step.call(), engine.level(), engine.staging, ours);
    flat.read();
    step.begin(call_terms{.label = args.label,
                          .type = name_of(ours.type()),
                          .shape = ours.extents(),
                          .reduction = name_of(args.op)});
    all_reduce_bytes(step, engine.level(), flat.data(), ours.size_bytes(), ours.type(), args.op);
    flat.write_back();
  });
}

/// Writes every rank's `values` to `out`, in rank order. The ranks must agree on dtype, shape and
/// place; `gather_rows` takes different shapes.
template <executor Exec>
void all_gather(Exec& exec, communicator& comm,
                const detail::any_input<detail::space_of<Exec>>& values,
                const all_gather_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_gather", site}, comm, [&](const collective& step) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(step.call(), "values", values);
    const any_view& out = usable(step.call(), "out", args.out);
    require_gathered_shape(step.call(), ours, out, step.size());
    const std::int64_t bytes = ours.size_bytes();
    const bool own_part = ours.data() == bytes_of(out) + step.rank() * bytes;
    if (ours.is_contiguous() && out.is_contiguous() && !own_part && overlap(ours, out)) {
      refuse_overlap(step.call(), "out", "values, other than as this rank's own part");
    }
    const flattened<> from(step.call(), engine.level(), engine.scratch, ours);
    const flattened<> to(step.call(), engine.level(), engine.staging, out);
    from.read();
    step.begin(
        call_terms{.label = args.label, .type = name_of(ours.type()), .shape = ours.extents()});
    all_gather_bytes(step, from.data(),
                     [&](int rank) { return destination{to.data() + rank * bytes, bytes}; });
    to.write_back();
  });
}

/// Replaces `values` on every rank by the root's. The ranks must agree on dtype, shape and root.
template <executor Exec>
void broadcast(Exec& exec, communicator& comm,
               const detail::any_output<detail::space_of<Exec>>& values,
               const broadcast_args& args = {}, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"broadcast", site}, comm, [&](const collective& step) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(step.call(), "values", values);
    const std::int64_t root = args.root;
    if (root < 0 || root >= step.size()) {
      step.call().refuse("root", text(root), text("give a rank from 0 to ", step.size() - 1));
    }
    const bool sends = root == step.rank();
    const flattened<> flat(step.call(), engine.level(), engine.staging, ours);
    if (sends) flat.read();
    step.begin(call_terms{.label = args.label,
                          .place = place_rule::any_line,
                          .type = name_of(ours.type()),
                          .shape = ours.extents(),
                          .settings = {setting{"root", root}}});
    all_gather_bytes(step, flat.data(), [&](int rank) {
      return destination{sends ? nullptr : flat.data(), rank == root ? ours.size_bytes() : 0};
    });
    if (!sends) flat.write_back();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
