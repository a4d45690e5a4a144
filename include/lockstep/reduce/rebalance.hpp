// Moving rows between ranks so that all have the same work, and moving results back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/parts.hpp"
#include "lockstep/reduce/result.hpp"

namespace lockstep {
namespace detail {

/// One rank's part in a rebalancing.
struct row_routes {
  /// `owners` says where each of all the ranks' rows goes.
  row_routes(int own_rank, const std::vector<std::int64_t>& counts, const std::vector<int>& owners)
      : rank(own_rank), sent(counts.size()), received(counts.size()) {
    std::vector<std::int64_t> accumulator(counts.size());
    digest contents;
    std::size_t row = 0;
    for (std::size_t source = 0; source < counts.size(); ++source) {
      const std::size_t first = row;
      for (; row < first + to_size(counts[source]); ++row) {
        contents.add(owners[row]);
        most_rows = std::max(most_rows, ++accumulator[to_size(owners[row])]);
        if (owners[row] == rank) origins.push_back(static_cast<std::int64_t>(row));
      }
      contents.add(counts[source]);
      received[source] = accumulator[to_size(rank)];
      if (std::cmp_equal(source, rank)) {
        sent = accumulator;
        departure_order.resize(row - first);
        std::iota(departure_order.begin(), departure_order.end(), 0);
        std::sort(departure_order.begin(), departure_order.end(), [&](auto a, auto b) {
          return std::pair(owners[first + to_size(a)], a) <
                 std::pair(owners[first + to_size(b)], b);
        });
      }
      for (std::size_t past = first; past < row; ++past) accumulator[to_size(owners[past])] = 0;
    }
    identity = contents.value() & INT32_MAX;
  }

  int rank;
  std::vector<std::int64_t> sent;             ///< Rows to each rank.
  std::vector<std::int64_t> received;         ///< Rows from each rank.
  std::vector<std::int64_t> departure_order;  ///< This rank's rows, by the rank that gets them.
  std::vector<std::int64_t> origins;
  std::int64_t most_rows = 0;  ///< From any one rank to another.
  std::int64_t identity = 0;
};

/// The heaviest row that is left goes to the lightest rank that has room.
LOCKSTEP_LAZY
std::vector<int> owners_by_weight(const call_info& call, const std::vector<std::int64_t>& weights,
                                  int ranks) {
  std::vector<std::size_t> rows(weights.size());
  std::iota(rows.begin(), rows.end(), std::size_t{0});
  std::sort(rows.begin(), rows.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(weights[b], a) < std::pair(weights[a], b);
  });
  using load = std::pair<std::int64_t, int>;
  std::priority_queue<load, std::vector<load>, std::greater<>> lightest;
  for (int rank = 0; rank < ranks; ++rank) lightest.emplace(0, rank);
  const std::size_t share = weights.size() / to_size(ranks);
  std::size_t extra_rows = weights.size() % to_size(ranks);
  std::vector<std::size_t> held(to_size(ranks));
  std::vector<int> owners(weights.size());
  for (const std::size_t row : rows) {
    while (held[to_size(lightest.top().second)] >= share + (extra_rows > 0 ? 1 : 0)) lightest.pop();
    const auto [weight, rank] = lightest.top();
    lightest.pop();
    lightest.emplace(checked_add(call, weight, weights[row]), rank);
    if (held[to_size(rank)]++ == share) --extra_rows;
    owners[row] = rank;
  }
  return owners;
}

}  // namespace detail

/// Where every row goes. One plan serves all the tensors of a batch, there and back.
class row_plan {
 public:
  /// How many rows this rank has after rebalancing.
  [[nodiscard]] std::int64_t rows() const noexcept { return std::ssize(internals_.origins); }

  /// Each of those rows' place among all ranks' rows, as `gather_rows` would order them. They
  /// ascend.
  [[nodiscard]] const std::vector<std::int64_t>& origins() const noexcept {
    return internals_.origins;
  }

 private:
  friend struct detail::access;

  explicit row_plan(detail::row_routes routes) noexcept : internals_(std::move(routes)) {}

  detail::row_routes internals_;
};

struct balance_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct rebalance_rows_args {
  const row_plan& plan;
  std::string_view label = {};  ///< As in `balance_args`.
};

/// A plan after which the ranks' numbers of rows differ by at most one. The rows keep their order
/// across the ranks. `rows` is this rank's number.
LOCKSTEP_LAZY
[[nodiscard]] row_plan balance_by_count(communicator& comm, integer rows,
                                        const balance_args& args = {},
                                        call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"balance_by_count", site}, comm, [&](const collective_call& coll) {
    const std::int64_t mine = require_at_least(coll.call(), "rows", rows, 0);
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(mine);
    const std::int64_t total = division(coll, "rows", counts, 0).rows();
    std::vector<int> owners;
    for (int rank = 0; rank < coll.size(); ++rank) {
      owners.insert(owners.end(),
                    to_size(total / coll.size() + (rank < total % coll.size() ? 1 : 0)), rank);
    }
    return access::make<row_plan>(row_routes{coll.rank(), counts, owners});
  });
}

/// The same for the numbers of rows, and the ranks' tokens come out about equal too: the longest
/// rows are dealt first, each to the lightest rank. `tokens` has the length of each of this rank's.
LOCKSTEP_LAZY
[[nodiscard]] row_plan balance_by_tokens(communicator& comm, const integer_list& tokens,
                                         const balance_args& args = {},
                                         call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"balance_by_tokens", site}, comm, [&](const collective_call& coll) {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] < 0)
        coll.call().refuse(text("tokens[", i, "]"), text(tokens[i]), "give 0 or more");
    }
    coll.begin(call_terms{.label = args.label});
    const std::vector<std::int64_t> counts = coll.share(std::int64_t{std::ssize(tokens)});
    return access::make<row_plan>(
        row_routes{coll.rank(), counts,
                   owners_by_weight(coll.call(), coll.share(tokens.data(), counts), coll.size())});
  });
}

namespace detail::inline LOCKSTEP_BUILD {

/// Copies between rows in their own order and the same rows in `order`, a stretch at a time.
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

template <class Result, class Exec>
Result move_rows(const call_info& call, Exec& exec, communicator& comm, const any_view& values,
                 const rebalance_rows_args& args, bool is_outward) {
  return run_collective(call, comm, [&](const collective_call& coll) {
    auto& engine = engine_of(exec);
    const row_routes& routes = access::internals(args.plan);
    require_usable(call, "values", values,
                   {space_of<Exec>::value, holds::anything, per::anything, use::read});
    if (std::ssize(routes.sent) != coll.size() || routes.rank != coll.rank()) {
      call.refuse("plan", text("for rank ", routes.rank, " of ", routes.sent.size()),
                  "make it with this communicator");
    }
    const std::int64_t row_bytes = row_bytes_of(call, "values", values);
    const division home(coll, "plan", routes.sent, row_bytes);
    const division away(coll, "plan", routes.received, row_bytes);
    require_rows(call, "values", values, values, (is_outward ? home : away).rows(),
                 is_outward ? "make the plan for these rows" : "give it the plan's rows()");
    std::vector<std::int64_t> extents(values.extents().begin(), values.extents().end());
    extents[0] = (is_outward ? away : home).rows();
    auto result = make_result<Result>(call, engine, values, extents);
    std::byte* const out = bytes_of(erased(result));
    const any_rows_shape free_rows(values);
    call_terms terms = terms_for(values, args.label);
    terms.shape = free_rows;
    terms.settings[0] = {"plan", routes.identity};
    coll.begin(terms);

    const flattened flat(call, engine, engine.scratch, values);
    flat.read();
    std::byte* const ordered = engine.staging.reserve(call, home.rows() * row_bytes);
    const std::int64_t longest = routes.most_rows * row_bytes;
    if (is_outward) {
      permute_rows(call, engine, routes.departure_order, row_bytes, flat.data(), direction::to_flat,
                   ordered);
      all_to_all_bytes(coll, engine, home.of(ordered), away.of(out), longest);
    } else {
      all_to_all_bytes(coll, engine, away.of(flat.data()), home.of(ordered), longest);
      permute_rows(call, engine, routes.departure_order, row_bytes, out, direction::from_flat,
                   ordered);
    }
    return result;
  });
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// The rows that the plan gives to this rank, in a new tensor as from `gather_rows`. The ranks must
/// agree on all axes but the first; `pad_to_common` makes them.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto rebalance_rows(Exec& exec, communicator& comm, const Source& values,
                                  const rebalance_rows_args& args,
                                  call_site site = call_site::here()) {
  using namespace detail;
  return move_rows<tensor_like<Source>>({"rebalance_rows", site}, exec, comm, values, args, true);
}

/// The reverse: takes a row for each that this rank was given, of any dtype and width, and returns
/// one for each that it had, in their first order.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto restore_rows(Exec& exec, communicator& comm, const Source& values,
                                const rebalance_rows_args& args,
                                call_site site = call_site::here()) {
  using namespace detail;
  return move_rows<tensor_like<Source>>({"restore_rows", site}, exec, comm, values, args, false);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
