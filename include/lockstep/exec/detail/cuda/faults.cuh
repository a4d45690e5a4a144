// How a kernel reports bad input without trapping: it writes a record in device memory, and the
// host throws it later.
#pragma once

#include <cstdint>
#include <cuda/atomic>
#include <string>
#include <string_view>
#include <unordered_map>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/cuda/memory.cuh"
#include "lockstep/exec/detail/skeletons/loops.hpp"

namespace lockstep::detail {

template <class T>
using device_atomic = ::cuda::atomic_ref<T, ::cuda::thread_scope_device>;

/// Of the faults in one launch, the one that the CPU would have found first is kept.
enum class fault_stage : std::uint8_t { offsets, indices, values };

/// One kind of fault at one call site. It stays on the host.
struct fault_source {
  using thrower = void (*)(const call_info&, const fault_source&, const fault_details&);

  thrower raise;
  std::string operation;
  std::string file;
  int line;
  std::string argument;
  std::string table;
};

/// Empty while `launch` is 0.
struct fault_record {
  std::int64_t launch;
  std::int64_t order;
  const fault_source* source;
  fault_details facts;
  int lock;
};

/// Where a kernel reports one kind of fault. `record` is null if that kind is not checked.
struct fault_sink {
  fault_record* record = nullptr;
  const fault_source* source = nullptr;
  std::int64_t launch = 0;
  fault_stage stage = fault_stage::values;

  /// Keeps the fault of the earliest launch, and within a launch that at the least position.
  __device__ void report(std::int64_t position, const fault_details& facts) const {
    const std::int64_t order = static_cast<std::int64_t>(stage) << 60 | position;
    const device_atomic<std::int64_t> kept_launch(record->launch);
    const device_atomic<std::int64_t> kept_order(record->order);
    const device_atomic<int> lock(record->lock);
    const auto comes_first = [&] {
      const std::int64_t kept = kept_launch.load(::cuda::memory_order_acquire);
      return kept == 0 || (kept == launch && order < kept_order.load(::cuda::memory_order_relaxed));
    };
    // The lock is released in the same iteration, so lanes of one warp cannot block each other.
    while (comes_first()) {
      if (lock.exchange(1, ::cuda::memory_order_acquire) != 0) continue;
      if (comes_first()) {
        record->source = source;
        record->facts = facts;
        kept_order.store(order, ::cuda::memory_order_relaxed);
        kept_launch.store(launch, ::cuda::memory_order_release);
      }
      lock.store(0, ::cuda::memory_order_release);
    }
  }
};

/// An executor's one fault record, and what the host needs to make an error of it.
LOCKSTEP_LAZY
class basic_fault_log {
 public:
  basic_fault_log(const call_info& call, const cuda_stream& stream)
      : stream_(stream), record_(allocate_on(call, stream, sizeof(fault_record))) {
    stream_.zero(call, record_.get(), sizeof(fault_record));
  }

  /// The sink to pass to the next launch.
  fault_sink sink(const call_info& call, fault_stage stage, fault_source::thrower raise,
                  std::string_view argument = "", std::string_view table = "") {
    const std::int64_t key = digest()
                                 .add(reinterpret_cast<std::intptr_t>(raise))
                                 .add(call.operation)
                                 .add(call.site.file_name())
                                 .add(call.site.line)
                                 .add(argument)
                                 .add(table)
                                 .value();
    auto found = sources_.find(key);
    if (found == sources_.end()) {
      const fault_source source{
          raise,          call.operation,        std::string(call.site.file_name()),
          call.site.line, std::string(argument), std::string(table)};
      found = sources_.emplace(key, source).first;
    }
    return {reinterpret_cast<fault_record*>(record_.get()), &found->second, next_launch_, stage};
  }

  void count_launch() noexcept { ++next_launch_; }

  /// In device memory, for a kernel that must know whether an earlier one noted a fault.
  [[nodiscard]] const fault_record* record() const noexcept {
    return reinterpret_cast<const fault_record*>(record_.get());
  }

  /// Waits for the stream. Throws the kept fault, if there is one, and forgets it.
  void throw_first(const call_info& call) const {
    fault_record kept = {};
    stream_.copy_and_wait(call, &kept, record_.get(), sizeof kept);
    if (kept.launch == 0) return;
    stream_.zero(call, record_.get(), sizeof kept);
    const fault_source& source = *kept.source;
    source.raise({source.operation.c_str(), {source.file.c_str(), source.line}}, source,
                 kept.facts);
  }

 private:
  cuda_stream stream_;
  device_block record_;
  // Sources are never dropped, since a graph may replay a launch at any time.
  std::unordered_map<std::int64_t, fault_source> sources_;
  std::int64_t next_launch_ = 1;
};
using fault_log = basic_fault_log<>;

}  // namespace lockstep::detail
