// The definitions of reduce/rebalance.hpp: every rank computes the same assignment of rows, and one
// all-to-all moves them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/argument_checks.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/result/allocate.hpp"
#include "lockstep/reduce/rebalance.hpp"

namespace lockstep {
namespace detail {

/// The routes of `rank`. Rank r now has `counts[r]` rows, and `owners` has the destination of every
/// row of all ranks.
LOCKSTEP_LAZY
row_routes route_rows(int rank, const std::vector<std::int64_t>& counts,
                      const std::vector<int>& owners) {
  std::vector<std::int64_t> rows_to(counts.size());  // From the current source to each rank.
  row_routes routes{rank, rows_to, rows_to};
  digest contents;
  std::size_t row = 0;
  for (std::size_t source = 0; source < counts.size(); ++source) {
    const std::size_t first = row;
    for (; row < first + to_size(counts[source]); ++row) {
      contents.add(owners[row]);
      routes.most_rows = std::max(routes.most_rows, ++rows_to[to_size(owners[row])]);
      if (owners[row] == rank) routes.origins.push_back(static_cast<std::int64_t>(row));
    }
    contents.add(counts[source]);
    routes.received[source] = rows_to[to_size(rank)];
    if (source == to_size(rank)) {
      routes.sent = rows_to;
      // A counting sort by destination, which keeps the order of the rows to each.
      std::vector<std::int64_t> next(counts.size());
      std::partial_sum(rows_to.begin(), rows_to.end() - 1, next.begin() + 1);
      routes.send_order = std::vector<std::int64_t>(row - first);
      for (std::size_t at = first; at < row; ++at) {
        routes.send_order[to_size(next[to_size(owners[at])]++)] =
            static_cast<std::int64_t>(at - first);
      }
    }
    for (std::size_t past = first; past < row; ++past) rows_to[to_size(owners[past])] = 0;
  }
  routes.plan_digest = contents.value() & INT32_MAX;
  return routes;
}

/// The rank that gets each row. The heaviest remaining row goes to the lightest rank that has room.
LOCKSTEP_LAZY
std::vector<int> assign_by_weight(const call_info& call, const std::vector<std::int64_t>& weights,
                                  int ranks) {
  std::vector<std::size_t> rows(weights.size());
  std::iota(rows.begin(), rows.end(), std::size_t{0});
  std::sort(rows.begin(), rows.end(), [&](std::size_t a, std::size_t b) {
    return weights[a] != weights[b] ? weights[a] > weights[b] : a < b;
  });
  // A heap of the ranks, with the lightest at the front. Ranks in order, all of weight 0, are one.
  struct rank_weight {
    std::int64_t weight;
    int rank;
  };
  const auto is_heavier = [](const rank_weight& a, const rank_weight& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.rank > b.rank;
  };
  std::vector<rank_weight> heap(to_size(ranks));
  for (int rank = 0; rank < ranks; ++rank) heap[to_size(rank)].rank = rank;
  const std::size_t share = weights.size() / to_size(ranks);
  std::size_t extra_rows = weights.size() % to_size(ranks);
  std::vector<std::size_t> row_counts(to_size(ranks));
  std::vector<int> owners(weights.size());
  for (const std::size_t row : rows) {
    std::pop_heap(heap.begin(), heap.end(), is_heavier);
    while (row_counts[to_size(heap.back().rank)] >= share + (extra_rows > 0 ? 1 : 0)) {
      heap.pop_back();
      std::pop_heap(heap.begin(), heap.end(), is_heavier);
    }
    const int rank = heap.back().rank;
    heap.back().weight = checked_add(call, heap.back().weight, weights[row]);
    std::push_heap(heap.begin(), heap.end(), is_heavier);
    if (row_counts[to_size(rank)]++ == share) --extra_rows;
    owners[row] = rank;
  }
  return owners;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
row_plan balance_by_count(communicator& comm, integer rows, const balance_args& args,
                          call_site site) {
  using namespace detail;
  return run_collective({"balance_by_count", site}, comm, [&](const collective_call& coll) {
    const std::int64_t mine = require_at_least(coll.call(), "rows", rows, 0);
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(mine);
    const std::int64_t total = rank_partition(coll, "rows", counts, 0).rows();
    std::vector<int> owners(to_size(total));
    int* next = owners.data();
    for (int rank = 0; rank < coll.size(); ++rank) {
      next = std::fill_n(next, total / coll.size() + (rank < total % coll.size() ? 1 : 0), rank);
    }
    return access::make<row_plan>(route_rows(coll.rank(), counts, owners));
  });
}

LOCKSTEP_LAZY_DEFINITION
row_plan balance_by_tokens(communicator& comm, const integer_list& tokens, const balance_args& args,
                           call_site site) {
  using namespace detail;
  return run_collective({"balance_by_tokens", site}, comm, [&](const collective_call& coll) {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] < 0)
        coll.call().refuse(text("tokens[", i, "]"), text(tokens[i]), "give 0 or more");
    }
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(std::int64_t{std::ssize(tokens)});
    return access::make<row_plan>(
        route_rows(coll.rank(), counts,
                   assign_by_weight(coll.call(), coll.share(tokens.data(), counts), coll.size())));
  });
}

namespace detail::inline LOCKSTEP_BUILD {

/// Copies between rows in their own order and the same rows in `order`. Consecutive rows share a
/// copy.
template <class Engine>
void permute_rows(const call_info& call, Engine& engine, const std::vector<std::int64_t>& order,
                  std::int64_t row_bytes, std::byte* own, direction way, std::byte* ordered) {
  for (std::size_t first = 0, end = 0; first < order.size() && row_bytes > 0; first = end) {
    end = first + 1;
    while (end < order.size() && order[end] == order[end - 1] + 1) ++end;
    const auto bytes = static_cast<std::int64_t>(end - first) * row_bytes;
    std::byte* const here = own + order[first] * row_bytes;
    way == direction::to_flat ? copy_bytes(call, engine, {ordered, bytes}, here)
                              : copy_bytes(call, engine, {here, bytes}, ordered);
    ordered += bytes;
  }
}

}  // namespace detail::inline LOCKSTEP_BUILD

namespace detail::inline LOCKSTEP_ABI {

template <executor Exec>
void exchange_rows(Exec& exec, communicator& comm, const any_view& values,
                   const rebalance_rows_args& args, bool restores, result_ref result,
                   call_site site) {
  const call_info call{restores ? "restore_rows" : "rebalance_rows", site};
  run_collective(call, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const row_routes& routes = access::internals(args.plan);
    require_usable(call, "values", values,
                   {Exec::space::value, holds::anything, per::anything, use::read});
    if (std::ssize(routes.sent) != coll.size() || routes.rank != coll.rank()) {
      call.refuse("plan", text("for rank ", routes.rank, " of ", routes.sent.size()),
                  "make it with this communicator");
    }
    const std::int64_t row_bytes = row_bytes_of(call, "values", values);
    const rank_partition original(coll, "plan", routes.sent, row_bytes);
    const rank_partition balanced(coll, "plan", routes.received, row_bytes);
    require_rows(call, "values", values, values, (restores ? balanced : original).rows(),
                 restores ? "give it the plan's rows()" : "make the plan for these rows");
    std::vector<std::int64_t> extents(values.extents().begin(), values.extents().end());
    extents[0] = (restores ? original : balanced).rows();
    std::byte* const out = bytes_of(make_result(call, engine, result, values, extents));
    const any_rows_shape free_rows(values);
    call_terms terms = terms_for(values, args.label);
    terms.shape = free_rows;
    terms.settings[0] = {"plan", routes.plan_digest};
    coll.begin(terms);

    const contiguous_operand flat(call, engine, values);
    flat.read();
    workspace_scope scope(call, engine.workspace);
    std::byte* const ordered = scope.take(original.rows() * row_bytes);
    const std::int64_t longest = routes.most_rows * row_bytes;
    if (!restores) {
      permute_rows(call, engine, routes.send_order, row_bytes, flat.data(), direction::to_flat,
                   ordered);
      all_to_all_bytes(coll, engine, original.of(ordered), balanced.of(out), longest);
    } else {
      all_to_all_bytes(coll, engine, balanced.of(flat.data()), original.of(ordered), longest);
      permute_rows(call, engine, routes.send_order, row_bytes, out, direction::from_flat, ordered);
    }
  });
}

}  // namespace detail::inline LOCKSTEP_ABI
}  // namespace lockstep
