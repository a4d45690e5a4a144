// Moving rows between ranks so that all have the same work, and moving results back.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/core/detail/access.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/rebalance/types.hpp"
#include "lockstep/reduce/result.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// Where every row goes. One plan serves all the tensors of a batch, there and back.
class row_plan {
 public:
  /// How many rows this rank has after rebalancing.
  [[nodiscard]] std::int64_t rows() const noexcept {
    return static_cast<std::int64_t>(origins().size());
  }

  /// The index of each of those rows among all ranks' rows, as `gather_rows` would order them. They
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

/// A plan after which the ranks' numbers of rows differ by at most one. The rows keep their order
/// across the ranks. `rows` is this rank's number.
LOCKSTEP_LAZY
[[nodiscard]] row_plan balance_by_count(communicator& comm, integer rows,
                                        const balance_args& args = {},
                                        call_site site = call_site::here());

/// As `balance_by_count`, and the ranks' numbers of tokens come out about equal too: the longest
/// rows are assigned first, each to the rank with the fewest tokens. `tokens` has the length of
/// each of this rank's rows.
LOCKSTEP_LAZY
[[nodiscard]] row_plan balance_by_tokens(communicator& comm, const integer_list& tokens,
                                         const balance_args& args = {},
                                         call_site site = call_site::here());

struct rebalance_rows_args {
  const row_plan& plan;         ///< From `balance_by_count` or `balance_by_tokens`.
  std::string_view label = {};  ///< As in `balance_args`.
};

inline namespace LOCKSTEP_ABI {

/// The rows that the plan gives to this rank, in a new tensor as from `gather_rows`. The ranks must
/// agree on all axes but the first, which `pad_to_common` can ensure.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto rebalance_rows(Exec& exec, communicator& comm, const Source& values,
                                  const rebalance_rows_args& args,
                                  call_site site = call_site::here());

/// The reverse of `rebalance_rows`. It takes one row, of any dtype and width, for each that this
/// rank was given. It returns one for each that this rank had, in their original order.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto restore_rows(Exec& exec, communicator& comm, const Source& values,
                                const rebalance_rows_args& args,
                                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#include "lockstep/reduce/detail/rebalance/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/rebalance/impl.hpp"
#endif
