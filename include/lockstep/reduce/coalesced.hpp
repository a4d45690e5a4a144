// Collectives on many tensors of any dtypes, shapes and strides, each as one checked call.
//
// The tensors are sent in buckets of one dtype. The ranks must list the same dtypes and shapes in
// the same order; if they do not, the mismatch names the first tensor that differs. Each call takes
// a list, or a `coalesced_plan` made from one, whose `bucket_bytes` then replaces the call's.
#pragma once

#include <string_view>

#include "lockstep/comm/op.hpp"
#include "lockstep/core/arguments.hpp"
#include "lockstep/pack/pack.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"

namespace lockstep {

struct all_reduce_coalesced_args {
  lockstep::op op = lockstep::op::sum;
  /// As in `bucket_options`. It changes no result, but for the rounding of floats over NCCL.
  integer bucket_bytes = default_bucket_bytes;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// `all_reduce` on each tensor. One that is listed twice is reduced once; tensors that overlap
/// otherwise are refused.
template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_reduce_coalesced_args& args = {},
                          call_site site = call_site::here());

/// The same with a plan.
template <executor Exec>
void all_reduce_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_reduce_coalesced_args& args = {},
                          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct broadcast_coalesced_args {
  integer root = 0;
  integer bucket_bytes = default_bucket_bytes;  ///< As in `bucket_options`.
  std::string_view label = {};  ///< Rooted calls match from any line, if their labels are equal.
};

inline namespace LOCKSTEP_ABI {

/// `broadcast` on each tensor, with the same rule for overlaps.
template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                         const broadcast_coalesced_args& args = {},
                         call_site site = call_site::here());

/// The same with a plan.
template <executor Exec>
void broadcast_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                         const broadcast_coalesced_args& args = {},
                         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct all_gather_coalesced_args {
  /// One for each tensor, as in `all_gather_args`. A tensor may be this rank's own part of its
  /// output. If the lists overlap or interleave in another way, all the tensors are copied first.
  required_argument<tensor_list, any_view> out;
  integer bucket_bytes = default_bucket_bytes;  ///< Of all ranks' parts together.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// `all_gather` of each tensor into its `out`. Where outputs overlap each other, either may win.
template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                          const all_gather_coalesced_args& args,
                          call_site site = call_site::here());

/// The same with a plan.
template <executor Exec>
void all_gather_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                          const all_gather_coalesced_args& args,
                          call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct reduce_scatter_coalesced_args {
  /// One for each tensor, as in `reduce_scatter_args`. It may be this rank's own part of its
  /// tensor, and may overlap the tensors in no other way.
  required_argument<tensor_list, any_view> out;
  lockstep::op op = lockstep::op::sum;
  integer bucket_bytes = default_bucket_bytes;  ///< Of all ranks' parts together.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// `reduce_scatter` of each tensor into its `out`. Where outputs overlap each other, either may
/// win.
template <executor Exec>
void reduce_scatter_coalesced(Exec& exec, communicator& comm, const tensor_list& tensors,
                              const reduce_scatter_coalesced_args& args,
                              call_site site = call_site::here());

/// The same with a plan.
template <executor Exec>
void reduce_scatter_coalesced(Exec& exec, communicator& comm, const coalesced_plan& plan,
                              const reduce_scatter_coalesced_args& args,
                              call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/coalesced/impl.hpp"
#endif
