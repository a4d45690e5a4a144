// Following an asynchronous call's work on a stream, through an event recorded after it.
#pragma once

#include <memory>
#include <string>

#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/reduce/detail/async/types.hpp"

namespace lockstep::detail {

/// CUDA keeps an event until the streams that wait for it have passed it.
struct destroy_event {
  void operator()(cudaEvent_t event) const noexcept { static_cast<void>(cudaEventDestroy(event)); }
};
using cuda_event = std::unique_ptr<CUevent_st, destroy_event>;

/// On the stream's device, and with no timing.
LOCKSTEP_LAZY
cuda_event make_event(const call_info& call, const cuda_stream& stream) {
  cudaEvent_t made = nullptr;
  stream.run(call, "make an event",
             [&] { return cudaEventCreateWithFlags(&made, cudaEventDisableTiming); });
  return cuda_event(made);
}

/// It may outlive the executor. Under a graph capture nothing runs until a replay, so the host has
/// nothing to wait for, and the event is only an edge of the graph.
template <on_cuda Engine>
class stream_work final : public device_work {
 public:
  stream_work(const call_info& call, Engine& engine)
      : operation_(call.operation),
        file_(call.site.file_name()),
        line_(call.site.line),
        stream_(engine.stream),
        waiters_(stream_.waiters()),
        is_captured_(stream_.is_capturing(call)),
        end_(make_event(call, stream_)) {
    stream_.run(call, "record an event",
                [&] { return cudaEventRecord(end_.get(), stream_.handle()); });
  }

  [[nodiscard]] bool is_done() const noexcept override {
    // Relaxed, since the program may have begun a capture after the call.
    return is_captured_ ||
           with_relaxed_capture([&] { return cudaEventQuery(end_.get()); }) != cudaErrorNotReady;
  }

  void wait() const override {
    if (is_captured_) return;
    const call_info call{operation_, {file_.c_str(), line_}};
    const device_guard guard(call, stream_.device());
    for (const auto& waiter : waiters_) waiter->await(call, [&] { return is_done(); });
    require_success(call, "wait for the call's work",
                    with_relaxed_capture([&] { return cudaEventSynchronize(end_.get()); }));
  }

  [[nodiscard]] bool order_before(cuda_engine& engine, call_site site) const override {
    const call_info call{"wait_on", site};
    const cuda_stream& theirs = engine.stream;
    if (is_captured_ && !stream_.is_capturing(call)) {
      call.refuse("the call", "in a graph whose capture has ended",
                  "call wait_on during the capture, or wait for the stream that replays the graph");
    }
    // CUDA refuses a captured stream that waits for work outside its graph.
    if (!is_captured_ && theirs.is_capturing(call)) return false;
    theirs.run(call, "make the stream wait",
               [&] { return cudaStreamWaitEvent(theirs.handle(), end_.get(), 0); });
    for (const auto& waiter : waiters_) theirs.add_waiter(waiter);
    return true;
  }

 private:
  const char* operation_;
  std::string file_;
  int line_;
  cuda_stream stream_;
  cuda_stream::waiter_list waiters_;  // A copy, since the stream drops a waiter that has thrown.
  bool is_captured_;
  cuda_event end_;
};

/// All that is on the engine's stream so far.
template <on_cuda Engine>
std::unique_ptr<device_work> queued_work(const call_info& call, Engine& engine) {
  return std::make_unique<stream_work<Engine>>(call, engine);
}

}  // namespace lockstep::detail
