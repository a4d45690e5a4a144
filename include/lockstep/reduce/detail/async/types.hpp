// What a `pending` holds.
#pragma once

namespace lockstep::detail {

/// An asynchronous call. It is abstract, so that a file which only waits for one compiles nothing
/// of the worker. `pending` documents the calls.
class async_call {
 public:
  virtual ~async_call() = default;
  [[nodiscard]] virtual bool is_done() const noexcept = 0;
  virtual void wait() = 0;
  /// Waits, and leaves any error on the communicator.
  virtual void finish() noexcept = 0;
};

}  // namespace lockstep::detail
