// What a `pending` holds.
#pragma once

#include "lockstep/core/call_site.hpp"

namespace lockstep::detail {

class cuda_engine;

/// An asynchronous call. It is abstract, so that a file which only waits for one compiles nothing
/// of the worker or of CUDA. `pending` documents the calls.
class async_call {
 public:
  virtual ~async_call() = default;
  [[nodiscard]] virtual bool is_done() const noexcept = 0;
  virtual void wait() = 0;
  virtual void wait_on(cuda_engine& engine, call_site site) = 0;
  /// Waits, and leaves any error on the communicator.
  virtual void finish() noexcept = 0;
};

/// What an asynchronous call has queued on a stream.
class device_work {
 public:
  virtual ~device_work() = default;
  /// Work that has failed is done too.
  [[nodiscard]] virtual bool is_done() const noexcept = 0;
  /// Waits on the host, and throws if the work has failed.
  virtual void wait() const = 0;
  /// Makes the engine's stream wait for the work. Returns false if only the host can wait.
  [[nodiscard]] virtual bool order_before(cuda_engine& engine, call_site site) const = 0;
};

}  // namespace lockstep::detail
