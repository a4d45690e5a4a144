// All-reduce, reduce and broadcast, in place on one view of any dtype, shape and strides. This
// header also includes the gathers and the scatters.
//
// In all the collectives on views, the ranks must agree on dtype, shape, reduction, root and call
// site. Their strides may differ. If a rank fails in the middle of a long transfer, the call throws
// and its output may be partly written.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/op.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/gather.hpp"
#include "lockstep/reduce/operands.hpp"
#include "lockstep/reduce/scatter.hpp"

namespace lockstep {

struct all_reduce_args {
  lockstep::op op = lockstep::op::sum;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// Replaces `values` on every rank by the element-wise reduction over all ranks.
template <executor Exec>
void all_reduce(Exec& exec, communicator& comm,
                const collective_output<typename Exec::space>& values,
                const all_reduce_args& args = {}, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct reduce_args {
  lockstep::op op = lockstep::op::sum;
  integer root = 0;
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

inline namespace LOCKSTEP_ABI {

/// Replaces `values` on the root by the element-wise reduction over all ranks. The other ranks'
/// `values` stay as they are.
template <executor Exec>
void reduce(Exec& exec, communicator& comm, const collective_output<typename Exec::space>& values,
            const reduce_args& args = {}, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct broadcast_args {
  integer root = 0;
  std::string_view label = {};  ///< As in `reduce_args`.
};

inline namespace LOCKSTEP_ABI {

/// Replaces `values` on every rank by the root's.
template <executor Exec>
void broadcast(Exec& exec, communicator& comm,
               const collective_output<typename Exec::space>& values,
               const broadcast_args& args = {}, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/collectives/impl.hpp"
#endif
