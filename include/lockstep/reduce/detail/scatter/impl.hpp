// The definitions of reduce/scatter.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/scatter.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Checks that each rank expects from every peer the rows that the peer sends. Returns the most
/// rows between any two ranks.
LOCKSTEP_LAZY
std::int64_t require_fitting_counts(const collective_call& coll, std::vector<std::int64_t> sent,
                                    const std::vector<std::int64_t>& expected) {
  std::vector<std::int64_t> offered = sent;
  if (data_plane* const plane = coll.plane_for(memory_space::host)) {
    const rank_partition words(sizeof(std::int64_t));
    plane->all_to_all(coll, {},
                      coll.list_regions(0, words.of(reinterpret_cast<std::byte*>(sent.data()))),
                      coll.list_regions(1, words.of(reinterpret_cast<std::byte*>(offered.data()))),
                      words.longest());
  }
  // `sender` is the first peer whose count is not the expected one, or -1.
  struct count_report {
    std::int64_t longest, sender, offered, expected;
  };
  count_report mine = {0, -1, 0, 0};
  for (std::size_t peer = 0; peer < sent.size() && mine.sender < 0; ++peer) {
    mine.longest = std::max(mine.longest, sent[peer]);
    if (offered[peer] != expected[peer])
      mine = {0, static_cast<std::int64_t>(peer), offered[peer], expected[peer]};
  }
  std::int64_t longest = 0;
  const std::vector<count_report> count_reports = coll.share(mine);
  for (std::size_t rank = 0; rank < count_reports.size(); ++rank) {
    const count_report& report = count_reports[rank];
    longest = std::max(longest, report.longest);
    if (report.sender < 0) continue;
    const std::vector<int> members = coll.members();
    coll.disagree(
        "the ranks disagree about their counts",
        text("\n  rank ", members[to_size(report.sender)], " sends ", report.offered,
             " rows to rank ", members[rank], ", which expects ", report.expected),
        "To learn its receive_counts, a rank can first pass its send_counts through all_to_all.");
  }
  return longest;
}

/// The body of `reduce_scatter` and of `reduce_scatter_async`.
template <class Engine, class Field, class Space>
void reduce_scatter_view(const collective_call& coll, Engine& engine, const Field& values,
                         const reduce_scatter_args<Space>& args) {
  const any_view& ours = usable(coll.call(), "values", values);
  const any_view& out = usable(coll.call(), "out", args.out);
  const rank_partition parts = begin_partitioned(
      coll, reducing(coll.call(), call_terms{.label = args.label}, args.op, "values", ours),
      {"out", &out}, {"values", &ours}, args.counts);
  const contiguous_operand from(coll.call(), engine, ours);
  const contiguous_operand to(coll.call(), engine, out);
  from.read();
  reduce_scatter_bytes(coll, engine, parts.of(from.data()), to.data(), out.type(), args.op);
  to.write_back();
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void reduce_scatter(Exec& exec, communicator& comm,
                    const collective_input<typename Exec::space>& values,
                    const reduce_scatter_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"reduce_scatter", site}, comm, [&](const collective_call& coll) {
    reduce_scatter_view(coll, engine_of(exec), values, args);
  });
}

template <executor Exec>
void scatter(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
             const scatter_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"scatter", site}, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const any_view& out = usable(coll.call(), "out", args.out);
    const int root = require_rank(coll, "root", args.root);
    const bool is_root = root == coll.rank();
    const any_view ours = is_root ? usable(coll.call(), "values", values) : any_view();
    const rank_partition parts =
        begin_partitioned(coll, rooted(call_terms{.label = args.label}, root), {"out", &out},
                          {"values", is_root ? &ours : nullptr}, args.counts);
    const contiguous_operand from(coll.call(), engine, ours);
    const contiguous_operand to(coll.call(), engine, out);
    from.read();
    all_to_all_bytes(
        coll, engine, [&](int rank) { return is_root ? parts.part(from.data(), rank) : region{}; },
        [&](int rank) { return rank == root ? to.bytes() : region{}; }, parts.longest());
    to.write_back();
  });
}

template <executor Exec>
void all_to_all(Exec& exec, communicator& comm,
                const collective_input<typename Exec::space>& values,
                const all_to_all_args<typename Exec::space>& args, call_site site) {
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
    rank_partition sent(ours.size_bytes() / coll.size());
    rank_partition received = sent;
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
      sent = rank_partition(coll, "send_counts", args.send_counts, row_bytes);
      received = rank_partition(coll, "receive_counts", args.receive_counts, row_bytes);
      require_rows(call, "values", ours, ours, sent.rows(), "make send_counts add up to its rows");
      require_rows(call, "out", out, ours, received.rows(),
                   "make receive_counts add up to its rows");
      const any_rows_shape free_rows(ours);
      terms.shape = free_rows;
      coll.begin(terms);
      longest = row_bytes * require_fitting_counts(coll, args.send_counts, args.receive_counts);
    }
    const contiguous_operand from(call, engine, ours);
    const contiguous_operand to(call, engine, out);
    from.read();
    all_to_all_bytes(coll, engine, sent.of(from.data()), received.of(to.data()), longest);
    to.write_back();
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
