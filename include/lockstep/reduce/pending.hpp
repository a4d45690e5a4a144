// What an asynchronous collective returns.
#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "lockstep/exec/cpu_executor.hpp"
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

}  // namespace lockstep
