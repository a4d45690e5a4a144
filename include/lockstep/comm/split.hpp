// Subgroups of a communicator, as for tensor or pipeline parallelism.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"

namespace lockstep {

struct split_args {
  integer color;                ///< Ranks with the same number form a group.
  integer key = 0;              ///< Orders a group's ranks. Those with equal keys keep their order.
  std::string_view name = {};   ///< For errors, such as "tensor". By default they list its ranks.
  std::string_view label = {};  ///< Splits match from any line, if their labels are equal.
  /// Whether the new group's calls also compare the open scopes of `comm` and of its parents, which
  /// they always show. Leave it off if another thread changes those. All ranks give the same.
  flag compare_parent_scopes = false;
};

/// Divides a group, and returns this rank's part. Every rank of `comm` calls it.
///
/// The parts belong to the same job: they have its options, a failure in one fails all, and errors
/// name ranks as the job numbers them. Ranks that wait for each other in different groups get a
/// `collective_mismatch`, unless one of them makes calls from several threads.
LOCKSTEP_LAZY
[[nodiscard]] communicator split(communicator& comm, const split_args& args,
                                 call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/split/impl.hpp"
#endif
