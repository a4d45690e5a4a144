// Accumulators in device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/exec/detail/cuda/faults.cuh"
#include "lockstep/exec/detail/stored_accumulator.hpp"

namespace lockstep::detail {

/// A block's `merge_accumulator`. Integer sums and maxima give the same bits in any order.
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

/// Hands out places for accumulators. A place that comes back can be used again at once, since all
/// its users are on one stream.
class accumulator_pool : public std::enable_shared_from_this<accumulator_pool> {
 public:
  static constexpr std::int64_t place_bytes = 8192;

  accumulator_pool(const call_info& call, cuda_queue queue) : queue_(std::move(queue)) {
    grow(call);
  }

  /// Empty.
  std::shared_ptr<device_accumulator> take(const call_info& call, accumulator_layout layout) {
    const bool is_in_graph = queue_.is_capturing(call);
    std::unique_lock lock(mutex_);
    if (free_.empty()) grow(call);
    auto made = std::make_shared<lent>(shared_from_this(), accumulator_target{free_.back(), layout},
                                       is_in_graph);
    free_.pop_back();
    lock.unlock();
    made->clear(call);
    return made;
  }

 private:
  class lent final : public device_accumulator {
   public:
    lent(std::shared_ptr<accumulator_pool> pool, accumulator_target place,
         bool is_in_graph) noexcept
        : device_accumulator(pool.get(), place),
          pool_(std::move(pool)),
          is_in_graph_(is_in_graph) {}
    lent(const lent&) = delete;
    lent& operator=(const lent&) = delete;

    /// Each replay of a graph writes the places that were taken during its capture.
    ~lent() override {
      const std::scoped_lock lock(pool_->mutex_);
      if (!is_in_graph_) pool_->free_.push_back(target().words);
    }

    [[nodiscard]] std::shared_ptr<device_accumulator> clone(const call_info& call) const override {
      auto copy = pool_->take(call, target().layout);
      copy->merge(call, *this, 0);
      return copy;
    }
    void clear(const call_info& call) override {
      pool_->queue_.zero(call, target().words, target().layout.bytes);
    }
    void merge(const call_info& call, const device_accumulator& other,
               std::int64_t earlier_calls) override {
      pool_->queue_.launch(call, merge_accumulator_kernel<>, 1, 256,
                           accumulator_target{target().words, target().layout, earlier_calls},
                           static_cast<const std::int64_t*>(other.target().words));
    }
    void download(const call_info& call, void* to) const override {
      pool_->queue_.transfer(call, to, target().words, target().layout.bytes);
    }
    void upload(const call_info& call, const void* from) override {
      pool_->queue_.transfer(call, target().words, from, target().layout.bytes);
    }

   private:
    std::shared_ptr<accumulator_pool> pool_;
    bool is_in_graph_;
  };

  void grow(const call_info& call) {
    constexpr std::int64_t places = 32;
    blocks_.push_back(allocate_on(call, queue_, places * place_bytes));
    free_.reserve(blocks_.size() * places);  // So that giving one back cannot throw.
    for (std::int64_t i = 0; i < places; ++i)
      free_.push_back(blocks_.back().get() + i * place_bytes);
  }

  cuda_queue queue_;
  std::vector<device_block> blocks_;
  std::mutex mutex_;  // A garbage collector may give a place back from any thread.
  std::vector<void*> free_;
};

}  // namespace lockstep::detail
