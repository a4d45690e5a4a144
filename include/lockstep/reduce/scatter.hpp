// Reduce-scatter, scatter and all-to-all: they split an operand along its first axis, into one part
// for each rank.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/op.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/operands.hpp"

namespace lockstep {

template <class Space = host>
struct reduce_scatter_args {
  /// This rank's part, of the operand's dtype. The operand has a further first axis of
  /// `comm.size()`, or a first axis that is as long as all the parts' together. `out` may be this
  /// rank's own part of it.
  collective_output<Space> out;
  lockstep::op op = lockstep::op::sum;
  /// For unequal parts: each rank's number of rows. Every rank gives the same list.
  integer_list counts = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// Reduces part r of every rank's `values` into rank r's `out`.
template <executor Exec>
void reduce_scatter(Exec& exec, communicator& comm,
                    const collective_input<typename Exec::space>& values,
                    const reduce_scatter_args<typename Exec::space>& args,
                    call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct scatter_args {
  collective_output<Space> out;  ///< As in `reduce_scatter_args`.
  integer root = 0;
  integer_list counts = {};     ///< As in `reduce_scatter_args`.
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

inline namespace LOCKSTEP_ABI {

/// Copies part r of the root's `values` to rank r's `out`. The other ranks' `values` are not looked
/// at, and may be `any_view{}`.
template <executor Exec>
void scatter(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
             const scatter_args<typename Exec::space>& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct all_to_all_args {
  /// The operand's dtype and shape; with counts, its first axis is as long as they say.
  collective_output<Space> out;
  /// For unequal parts: the rows that this rank sends to each rank, and receives from each.
  integer_list send_counts = {};
  integer_list receive_counts = {};  ///< Give both lists, or neither.
  std::string_view label = {};       ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// Copies part b of rank a's `values` to part a of rank b's `out`. The two may not overlap. Counts
/// that do not fit together are a `collective_mismatch`, which names both ranks.
template <executor Exec>
void all_to_all(Exec& exec, communicator& comm,
                const collective_input<typename Exec::space>& values,
                const all_to_all_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/scatter/impl.hpp"
#endif
