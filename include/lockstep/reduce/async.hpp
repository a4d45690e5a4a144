// Collectives that go on while the caller computes, as during a backward pass.
#pragma once

#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/collectives.hpp"
#include "lockstep/reduce/pending.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

/// Starts an `all_reduce` on the communicator's own thread, and returns. Calls run in the order of
/// their issue, and a blocking call on the same communicator waits for them. Any error, a refused
/// argument too, comes from `wait`. On a device it waits for the other ranks' hosts, and queues
/// the work on the executor's stream instead.
template <executor Exec>
[[nodiscard]] pending all_reduce_async(Exec& exec, communicator& comm,
                                       const collective_output<typename Exec::space>& values,
                                       const all_reduce_args& args = {},
                                       call_site site = call_site::here());

/// The same for `all_reduce_coalesced`. The list is copied.
template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec& exec, communicator& comm,
                                                 const tensor_list& tensors,
                                                 const all_reduce_coalesced_args& args = {},
                                                 call_site site = call_site::here());

/// The same with a plan, which must outlive the call.
template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec& exec, communicator& comm,
                                                 const coalesced_plan& plan,
                                                 const all_reduce_coalesced_args& args = {},
                                                 call_site site = call_site::here());

/// A temporary plan would not outlive the call.
template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec&, communicator&, const coalesced_plan&&,
                                                 const all_reduce_coalesced_args& = {},
                                                 call_site = {}) = delete;

/// Starts `broadcast` as `all_reduce_async` does.
template <executor Exec>
[[nodiscard]] pending broadcast_async(Exec& exec, communicator& comm,
                                      const collective_output<typename Exec::space>& values,
                                      const broadcast_args& args = {},
                                      call_site site = call_site::here());

/// Starts `all_gather` as `all_reduce_async` does. The counts are copied.
template <executor Exec>
[[nodiscard]] pending all_gather_async(Exec& exec, communicator& comm,
                                       const collective_input<typename Exec::space>& values,
                                       const all_gather_args<typename Exec::space>& args,
                                       call_site site = call_site::here());

/// Starts `reduce_scatter` as `all_reduce_async` does. The counts are copied.
template <executor Exec>
[[nodiscard]] pending reduce_scatter_async(Exec& exec, communicator& comm,
                                           const collective_input<typename Exec::space>& values,
                                           const reduce_scatter_args<typename Exec::space>& args,
                                           call_site site = call_site::here());

/// Starts `broadcast_coalesced` as `all_reduce_async` does. The list is copied.
template <executor Exec>
[[nodiscard]] pending broadcast_coalesced_async(Exec& exec, communicator& comm,
                                                const tensor_list& tensors,
                                                const broadcast_coalesced_args& args = {},
                                                call_site site = call_site::here());
/// The same with a plan, which must outlive the call.
template <executor Exec>
[[nodiscard]] pending broadcast_coalesced_async(Exec& exec, communicator& comm,
                                                const coalesced_plan& plan,
                                                const broadcast_coalesced_args& args = {},
                                                call_site site = call_site::here());
template <executor Exec>
[[nodiscard]] pending broadcast_coalesced_async(Exec&, communicator&, const coalesced_plan&&,
                                                const broadcast_coalesced_args& = {},
                                                call_site = {}) = delete;

/// Starts `all_gather_coalesced` as `all_reduce_async` does. The lists are copied.
template <executor Exec>
[[nodiscard]] pending all_gather_coalesced_async(Exec& exec, communicator& comm,
                                                 const tensor_list& tensors,
                                                 const all_gather_coalesced_args& args,
                                                 call_site site = call_site::here());
/// The same with a plan, which must outlive the call.
template <executor Exec>
[[nodiscard]] pending all_gather_coalesced_async(Exec& exec, communicator& comm,
                                                 const coalesced_plan& plan,
                                                 const all_gather_coalesced_args& args,
                                                 call_site site = call_site::here());
template <executor Exec>
[[nodiscard]] pending all_gather_coalesced_async(Exec&, communicator&, const coalesced_plan&&,
                                                 const all_gather_coalesced_args&,
                                                 call_site = {}) = delete;

/// Starts `reduce_scatter_coalesced` as `all_reduce_async` does. The lists are copied.
template <executor Exec>
[[nodiscard]] pending reduce_scatter_coalesced_async(Exec& exec, communicator& comm,
                                                     const tensor_list& tensors,
                                                     const reduce_scatter_coalesced_args& args,
                                                     call_site site = call_site::here());
/// The same with a plan, which must outlive the call.
template <executor Exec>
[[nodiscard]] pending reduce_scatter_coalesced_async(Exec& exec, communicator& comm,
                                                     const coalesced_plan& plan,
                                                     const reduce_scatter_coalesced_args& args,
                                                     call_site site = call_site::here());
template <executor Exec>
[[nodiscard]] pending reduce_scatter_coalesced_async(Exec&, communicator&, const coalesced_plan&&,
                                                     const reduce_scatter_coalesced_args&,
                                                     call_site = {}) = delete;

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/async/impl.hpp"
#endif
