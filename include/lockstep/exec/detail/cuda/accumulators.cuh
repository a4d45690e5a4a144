// Accumulators of statistics in device memory: their pool, and the kernel that merges two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/exec/detail/cuda/faults.cuh"
#include "lockstep/exec/detail/cuda/tuning.cuh"
#include "lockstep/exec/detail/stored_accumulator.hpp"

namespace lockstep::detail {

/// `merge_accumulator`, by all threads of a block. Integer sums and maxima give the same bits in
/// any order.
__device__ inline void merge_by_block(const accumulator_target& into, const std::int64_t* from,
                                      std::size_t sum_bytes) {
  for (std::size_t at = threadIdx.x; at < into.layout.bytes / 8; at += blockDim.x) {
    const std::int64_t word = into.word_for(at, from, sum_bytes);
    if (word == 0) continue;
    const device_atomic<std::int64_t> kept(static_cast<std::int64_t*>(into.words)[at]);
    if (at < into.layout.sum_bytes / 8) {
      kept.fetch_add(word, ::cuda::memory_order_relaxed);
    } else {
      kept.fetch_max(word, ::cuda::memory_order_relaxed);
    }
  }
}

LOCKSTEP_LAZY
__global__ void merge_accumulator_kernel(accumulator_target into, const std::int64_t* from) {
  merge_by_block(into, from, into.layout.sum_bytes);
}

inline constexpr std::int64_t most_accumulator_bytes = 8192;

/// Hands out slots for accumulators. A slot that comes back can be used again at once, since all
/// its users are on one stream.
template <class Lazy = void>
class basic_accumulator_pool : public std::enable_shared_from_this<basic_accumulator_pool<Lazy>> {
 public:
  basic_accumulator_pool(const call_info& call, cuda_stream stream) : stream_(std::move(stream)) {
    grow(call);
  }

  /// A zeroed accumulator.
  std::shared_ptr<device_accumulator> take(const call_info& call, accumulator_layout layout) {
    const bool is_in_graph = stream_.is_capturing(call);
    std::unique_lock lock(mutex_);
    if (free_.empty()) grow(call);
    auto made = std::make_shared<pooled_accumulator>(
        this->shared_from_this(), accumulator_target{free_.back(), layout}, is_in_graph);
    free_.pop_back();
    lock.unlock();
    made->clear(call);
    return made;
  }

 private:
  class pooled_accumulator final : public device_accumulator {
   public:
    pooled_accumulator(std::shared_ptr<basic_accumulator_pool> pool, accumulator_target slot,
                       bool is_in_graph) noexcept
        : device_accumulator(pool.get(), slot), pool_(std::move(pool)), is_in_graph_(is_in_graph) {}
    pooled_accumulator(const pooled_accumulator&) = delete;
    pooled_accumulator& operator=(const pooled_accumulator&) = delete;

    /// Each replay of a graph writes the slots that were taken during its capture, so those are
    /// never reused.
    ~pooled_accumulator() override {
      const std::scoped_lock lock(pool_->mutex_);
      if (!is_in_graph_) pool_->free_.push_back(target().words);
    }

    [[nodiscard]] std::shared_ptr<device_accumulator> clone(const call_info& call) const override {
      auto copy = pool_->take(call, target().layout);
      copy->merge(call, *this, 0);
      return copy;
    }
    void clear(const call_info& call) override {
      pool_->stream_.zero(call, target().words, target().layout.bytes);
    }
    void merge(const call_info& call, const device_accumulator& other,
               std::int64_t earlier_calls) override {
      pool_->stream_.launch(call, merge_accumulator_kernel<Lazy>, 1, merge_threads,
                            accumulator_target{target().words, target().layout, earlier_calls},
                            static_cast<const std::int64_t*>(other.target().words));
    }
    void download(const call_info& call, void* to) const override {
      pool_->stream_.copy_and_wait(call, to, target().words, target().layout.bytes);
    }
    void upload(const call_info& call, const void* from) override {
      pool_->stream_.copy_and_wait(call, target().words, from, target().layout.bytes);
    }

   private:
    std::shared_ptr<basic_accumulator_pool> pool_;
    bool is_in_graph_;
  };

  void grow(const call_info& call) {
    constexpr std::int64_t slots = 32;
    blocks_.push_back(allocate_on(call, stream_, slots * most_accumulator_bytes));
    free_.reserve(blocks_.size() * slots);  // So that giving one back cannot throw.
    for (std::int64_t i = 0; i < slots; ++i)
      free_.push_back(blocks_.back().get() + i * most_accumulator_bytes);
  }

  cuda_stream stream_;
  std::vector<device_block> blocks_;
  std::mutex mutex_;  // A garbage collector may give a slot back from any thread.
  std::vector<void*> free_;
};
using accumulator_pool = basic_accumulator_pool<>;

}  // namespace lockstep::detail
