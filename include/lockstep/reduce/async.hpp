// Reductions that go on while the caller computes, as during a backward pass.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/collectives.hpp"
#include "lockstep/reduce/detail/async/types.hpp"

namespace lockstep {

/// A call that may still be running. Until it is done, its operands must stay alive and untouched.
/// The destructor waits; an error that nobody has waited for stays on the communicator,
/// for its next call or the `run` function to throw.
///
/// On a device, a call is done when its work on the stream is. One that was captured in a graph is
/// done at once, since only a replay runs it; `wait_on` orders it within the graph.
class pending {
 public:
  /// Done already.
  pending() = default;
  pending(pending&&) noexcept = default;
  /// Waits for the call that it replaces.
  pending& operator=(pending other) noexcept {
    call_.swap(other.call_);
    return *this;
  }
  ~pending() {
    if (call_) call_->finish();
  }

  /// Whether `wait` would end at once.
  [[nodiscard]] bool is_done() const noexcept { return !call_ || call_->is_done(); }

  /// Waits on the host until the result is there, within the communicator's deadline. Throws what
  /// the blocking call would have, and on a device what `synchronize` would have for its work.
  void wait() const {
    if (call_) call_->wait();
  }

  /// Makes the executor's later work wait for the call. If both are on a device, only the stream
  /// waits: the deadline and a later failure come from `exec.synchronize()`, and the destructor
  /// does not wait. Otherwise this is `wait`, as it is if `exec` is being captured and the call was
  /// not.
  template <executor Exec>
  void wait_on(Exec& exec, call_site site = call_site::here()) const {
    if constexpr (std::is_same_v<typename Exec::space, host>) {
      wait();
    } else if (call_) {
      call_->wait_on(detail::engine_of(exec), site);
    }
  }

 private:
  friend struct detail::access;

  explicit pending(std::shared_ptr<detail::async_call> call) noexcept : call_(std::move(call)) {}

  std::shared_ptr<detail::async_call> call_;
};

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

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/async/impl.hpp"
#endif
