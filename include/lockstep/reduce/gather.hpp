// All-gather and gather: joining the ranks' operands into an output that the caller has made.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/operands.hpp"

namespace lockstep {

template <class Space = host>
struct all_gather_args {
  /// The operand's dtype. Its shape has a new first axis of `comm.size()`, or a first axis that is
  /// as long as all the ranks' together. The operand may be this rank's own part of it.
  collective_output<Space> out;
  /// For unequal first axes: each rank's length. Every rank gives the same list.
  integer_list counts = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// Writes every rank's `values` to `out`, in rank order. `gather_rows` finds the counts by itself.
template <executor Exec>
void all_gather(Exec& exec, communicator& comm,
                const collective_input<typename Exec::space>& values,
                const all_gather_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

template <class Space = host>
struct gather_args {
  /// As in `all_gather_args`. Only the root needs it, and the others' is not looked at.
  optional_operand<collective_output<Space>> out = {};
  integer root = 0;
  integer_list counts = {};     ///< As in `all_gather_args`.
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

inline namespace LOCKSTEP_ABI {

/// Writes every rank's `values` to the root's `out`, in rank order.
template <executor Exec>
void gather(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
            const gather_args<typename Exec::space>& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/gather/impl.hpp"
#endif
