// The state of a `row_plan`.
#pragma once

#include <cstdint>
#include <vector>

namespace lockstep::detail {

/// What one rank sends and receives in a rebalancing.
struct row_routes {
  int rank;
  std::vector<std::int64_t> sent;             ///< The number of rows to each rank.
  std::vector<std::int64_t> received;         ///< The number of rows from each rank.
  std::vector<std::int64_t> send_order = {};  ///< This rank's rows, sorted by their destination.
  std::vector<std::int64_t> origins = {};     ///< As `row_plan::origins` gives them.
  std::int64_t most_rows = 0;                 ///< The most that any rank sends to any other.
  std::int64_t plan_digest = 0;               ///< The same on all ranks that hold the same plan.
};

}  // namespace lockstep::detail
