// Collectives that make all ranks take the same branch or run a loop equally often. They involve
// hosts only.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/reduce/detail/agreement/types.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// Which rank's number of steps all ranks run.
enum class steps_of : bool {
  longest,   ///< No work is dropped. A rank that has run out passes empty operands.
  shortest,  ///< Every step has work on every rank, and the rest is dropped.
};

struct agree_on_steps_args {
  steps_of rule = steps_of::longest;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// The number of steps that every rank is to run, where each has work for `steps` of them.
LOCKSTEP_LAZY
[[nodiscard]] std::int64_t agree_on_steps(communicator& comm, integer steps,
                                          const agree_on_steps_args& args = {},
                                          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct minibatches_args {
  integer rows;  ///< This rank's. There may be none.
  integer size;  ///< The most rows in a minibatch. It too may differ between ranks.
  steps_of rule = steps_of::longest;
  std::string_view label = {};  ///< As in `agree_on_steps_args`.
};

/// Rows `begin` to `end - 1`, as `slice` takes them.
struct row_range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const noexcept { return end - begin; }
  [[nodiscard]] bool empty() const noexcept { return end == begin; }
};

inline namespace LOCKSTEP_ABI {

/// Cuts this rank's rows into minibatches, of which every rank gets the same number. Those of a
/// rank that has run out are empty; sliced to them, its operands add nothing to any statistic or
/// loss.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<row_range> minibatches(communicator& comm, const minibatches_args& args,
                                                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct count_ranks_args {
  std::string_view label = {};  ///< As in `agree_on_steps_args`.
};

inline namespace LOCKSTEP_ABI {

/// The number of ranks on which `condition` holds. It ends a loop whose length is not known
/// beforehand, `while (count_ranks(comm, has_work) > 0)`, or stops all ranks early together.
LOCKSTEP_LAZY
[[nodiscard]] int count_ranks(communicator& comm, flag condition, const count_ranks_args& args = {},
                              call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// Any number, or a text of any length. Numbers are equal if their values are, whatever their
/// types, and NaN equals NaN.
using comparable_value = detail::comparable;

struct require_equal_args {
  /// Such as "step". Calls with the same name match from any line.
  required_argument<std::string_view> name;
  comparable_value value;  ///< This rank's.
};

inline namespace LOCKSTEP_ABI {

/// Throws `collective_mismatch`, with each rank's value, unless all ranks give the same.
LOCKSTEP_LAZY
void require_equal(communicator& comm, const require_equal_args& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/agreement/impl.hpp"
#endif
