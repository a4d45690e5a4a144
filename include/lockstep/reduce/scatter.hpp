// Dealing an operand out along its first axis, one part to each rank.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"

namespace lockstep {

template <class Space = host>
struct reduce_scatter_args {
  /// This rank's part, of the operand's dtype. The operand has a further first axis of
  /// `comm.size()`, or a first axis that is as long as all the parts' together. `out` may be this
  /// rank's own part of it.
  any_output<Space> out;
  lockstep::op op = lockstep::op::sum;
  /// For unequal parts: each rank's number of rows. Every rank gives the same list.
  integer_list counts = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

template <class Space = host>
struct scatter_args {
  any_output<Space> out;  ///< As in `reduce_scatter_args`.
  integer root = 0;
  integer_list counts = {};     ///< As in `reduce_scatter_args`.
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

template <class Space = host>
struct all_to_all_args {
  /// The operand's dtype and shape; with counts, its first axis is as long as they say.
  any_output<Space> out;
  /// For unequal parts: the rows that this rank sends to each rank, and receives from each.
  integer_list send_counts = {};
  integer_list receive_counts = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail::inline LOCKSTEP_BUILD {

/// Has each rank's counts checked against its peers'. Returns the most rows between any two.
LOCKSTEP_LAZY
std::int64_t require_fitting_counts(const collective_call& coll, std::vector<std::int64_t> sent,
                                    const std::vector<std::int64_t>& expected) {
  std::vector<std::int64_t> offered = sent;
  if (data_plane* const plane = coll.plane_for(memory_space::host)) {
    const division words(sizeof(std::int64_t));
    plane->all_to_all(coll, {},
                      coll.list_regions(0, words.of(reinterpret_cast<std::byte*>(sent.data()))),
                      coll.list_regions(1, words.of(reinterpret_cast<std::byte*>(offered.data()))),
                      words.longest());
  }
  struct finding {
    std::int64_t longest, sender, offered, expected;
  };
  finding mine = {std::ranges::max(sent), -1, 0, 0};
  const auto [theirs, ours] = std::ranges::mismatch(offered, expected);
  if (theirs != offered.end()) mine = {0, theirs - offered.begin(), *theirs, *ours};
  std::int64_t longest = 0;
  const std::vector<finding> findings = coll.share(mine);
  for (std::size_t rank = 0; rank < findings.size(); ++rank) {
    const finding& found = findings[rank];
    longest = std::max(longest, found.longest);
    if (found.sender < 0) continue;
    const std::vector<int> members = coll.members();
    coll.disagree(
        "the ranks disagree about their counts",
        text("\n  rank ", members[to_size(found.sender)], " sends ", found.offered,
             " rows to rank ", members[rank], ", which expects ", found.expected),
        "To learn its receive_counts, a rank can first pass its send_counts through all_to_all.");
  }
  return longest;
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// Reduces part r of every rank's `values` into rank r's `out`.
template <executor Exec>
void reduce_scatter(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
                    const reduce_scatter_args<detail::space_of<Exec>>& args,
                    call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"reduce_scatter", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& ours = usable(coll.call(), "values", values);
    const any_view& out = usable(coll.call(), "out", args.out);
    const division parts =
        begin_with_parts(coll, reducing(coll.call(), call_terms{.label = args.label}, args.op),
                         {"out", &out}, {"values", &ours}, args.counts);
    const flattened from(coll.call(), engine, engine.scratch, ours);
    const flattened to(coll.call(), engine, engine.staging, out);
    from.read();
    reduce_scatter_bytes(coll, engine, parts.of(from.data()), to.data(), out.type(), args.op);
    to.write_back();
  });
}

/// Copies part r of the root's `values` to rank r's `out`. The other ranks' `values` are not looked
/// at, and may be `any_view{}`.
template <executor Exec>
void scatter(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
             const scatter_args<detail::space_of<Exec>>& args, call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"scatter", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& out = usable(coll.call(), "out", args.out);
    const int root = require_rank(coll, "root", args.root);
    const bool is_root = root == coll.rank();
    const any_view ours = is_root ? usable(coll.call(), "values", values) : any_view();
    const division parts =
        begin_with_parts(coll, rooted(call_terms{.label = args.label}, root), {"out", &out},
                         {"values", is_root ? &ours : nullptr}, args.counts);
    const flattened from(coll.call(), engine, engine.scratch, ours);
    const flattened to(coll.call(), engine, engine.staging, out);
    from.read();
    all_to_all_bytes(
        coll, engine, [&](int rank) { return is_root ? parts.part(from.data(), rank) : region{}; },
        [&](int rank) { return rank == root ? to.bytes() : region{}; }, parts.longest());
    to.write_back();
  });
}

/// Copies part b of rank a's `values` to part a of rank b's `out`. The two may not overlap. Counts
/// that do not fit together are a `collective_mismatch`, which names both ranks.
template <executor Exec>
void all_to_all(Exec& exec, communicator& comm, const any_input<detail::space_of<Exec>>& values,
                const all_to_all_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  run_collective({"all_to_all", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    const any_view& ours = usable(call, "values", values);
    const any_view& out = usable(call, "out", args.out);
    require_same_type(call, "out", out, "values", ours);
    if (overlap(ours, out)) refuse_overlap(call, "out", "values");
    const std::int64_t row_bytes = row_bytes_of(call, "values", ours);
    const std::int64_t rows = ours.extents()[0];
    const bool is_even = args.send_counts.empty() && args.receive_counts.empty();
    division sent(ours.size_bytes() / coll.size());
    division received = sent;
    std::int64_t longest = sent.longest();
    call_terms terms = terms_for(ours, args.label);
    if (is_even) {
      if (rows % coll.size() != 0) {
        call.refuse_shape("values", ours.shape_text(), "its rows must divide among",
                          text(coll.size(), " ranks"), "or give send_counts and receive_counts");
      }
      require_rows(call, "out", out, ours, rows, "give it the shape of values");
      coll.begin(terms);
    } else {
      sent = division(coll, "send_counts", args.send_counts, row_bytes);
      received = division(coll, "receive_counts", args.receive_counts, row_bytes);
      require_rows(call, "values", ours, ours, sent.rows(), "make send_counts add up to its rows");
      require_rows(call, "out", out, ours, received.rows(),
                   "make receive_counts add up to its rows");
      const any_rows_shape free_rows(ours);
      terms.shape = free_rows;
      coll.begin(terms);
      longest = row_bytes * require_fitting_counts(coll, args.send_counts, args.receive_counts);
    }
    const flattened from(call, engine, engine.scratch, ours);
    const flattened to(call, engine, engine.staging, out);
    from.read();
    all_to_all_bytes(coll, engine, sent.of(from.data()), received.of(to.data()), longest);
    to.write_back();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
