// The gradient reducer on CUDA. Buckets are exchanged and added on a stream of the reducer's own,
// which events order with the executor's. The host never waits for the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/exec/detail/cuda/real_word.cuh"
#include "lockstep/reduce/detail/async/cuda.cuh"
#include "lockstep/train/detail/digest/cuda.cuh"
#include "lockstep/train/detail/gradient_reducer/params.hpp"

namespace lockstep::detail {

struct add_gradients_params {
  float* sum;
  const std::byte* sources;  ///< One slice from each sender, end to end.
  std::int64_t elements;     ///< Of a slice, in whole blocks.
  int senders;
  dtype type;
  bool is_first;
};

/// A warp for each tile of the sum. A lane takes four elements at a time, whatever their dtype.
template <class Engine>
__global__
__launch_bounds__(block_threads, blocks_per_sm::add_gradients_kernel) void add_gradients_kernel(
    const __grid_constant__ add_gradients_params params) {
  using sums = tile<4>;
  static_assert(block_elements % sums::elements == 0);
  if (warp_in_grid() * sums::elements >= params.elements) return;
  const std::int64_t first = warp_in_grid() * sums::steps * warp_lanes + lane_index();
  float4* const sum = reinterpret_cast<float4*>(params.sum) + first;
  float4 totals[sums::steps];
#pragma unroll
  for (int s = 0; s < sums::steps; ++s)
    totals[s] = params.is_first ? float4{-0.0F, -0.0F, -0.0F, -0.0F} : sum[s * warp_lanes];
  visit_real_word(params.type, [&]<class Word>(Word) {
    using four = chunk<4 / Word::count>;
    const four* from = reinterpret_cast<const four*>(params.sources) + first;
#pragma unroll 1
    for (int sender = 0; sender < params.senders; ++sender, from += params.elements / 4) {
#pragma unroll
      for (int s = 0; s < sums::steps; ++s) {
        const four next = from[s * warp_lanes];
        const auto add = [&](float total, int at) {
          return __fadd_rn(total, Word::get(next.word[at / Word::count], at % Word::count));
        };
        totals[s] = {add(totals[s].x, 0), add(totals[s].y, 1), add(totals[s].z, 2),
                     add(totals[s].w, 3)};
      }
    }
  });
#pragma unroll
  for (int s = 0; s < sums::steps; ++s) sum[s * warp_lanes] = totals[s];
}

/// Compares a bucket's digest from when it was sent with that from the micro-batch's end.
struct is_unchanged {
  const std::uint64_t* digests;

  LOCKSTEP_DEVICE check_result operator()(std::int64_t /*only*/) const {
    return {digests[0] != digests[1], {}};
  }
};

/// A stream of the highest priority beside `main`, so that a transfer need not wait for the blocks
/// of a long kernel.
template <on_cuda Engine>
class side_stream {
 public:
  side_stream(const call_info& call, const cuda_stream& main) : main_(main) {
    int priority = 0;
    cudaStream_t made = nullptr;
    main.run(call, "make a stream", [&] {
      const cudaError_t status = cudaDeviceGetStreamPriorityRange(nullptr, &priority);
      if (status != cudaSuccess) return status;
      return cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority);
    });
    handle_.reset(made);
    event_ = make_event(call, main);
    main.on_own_device(call, [&] { engine_.emplace(call, made, /*is_synchronous=*/false); });
  }

  [[nodiscard]] Engine& engine() noexcept { return *engine_; }

  /// Later work here waits for all that is on the main stream.
  void fork(const call_info& call) { order(call, main_, engine_->stream); }

  /// The other way round. The main stream's waits then have the deadline of the transfers.
  void join(const call_info& call) {
    order(call, engine_->stream, main_);
    for (const auto& waiter : engine_->stream.waiters()) main_.add_waiter(waiter);
  }

 private:
  struct destroy_stream {
    void operator()(cudaStream_t stream) const noexcept {
      static_cast<void>(cudaStreamDestroy(stream));
    }
  };

  void order(const call_info& call, const cuda_stream& earlier, const cuda_stream& later) const {
    earlier.run(call, "record an event",
                [&] { return cudaEventRecord(event_.get(), earlier.handle()); });
    later.run(call, "make the stream wait",
              [&] { return cudaStreamWaitEvent(later.handle(), event_.get(), 0); });
  }

  cuda_stream main_;
  std::unique_ptr<CUstream_st, destroy_stream> handle_;
  cuda_event event_;
  std::optional<Engine> engine_;
};

inline namespace LOCKSTEP_BUILD {

/// NCCL reads a bucket for a long time, so zeroing it afterwards could erase a late write. A bucket
/// that leaves early is therefore kept, and must still have its digest when the micro-batch ends.
template <on_cuda Engine>
class bucket_scheduler<Engine> {
 public:
  bucket_scheduler(const call_info& call, Engine& engine, const reduction_round& round)
      : engine_(engine), round_(round) {
    if (round.ranks == 1) return;
    std::int64_t largest = 0;
    for (const flat_bucket& bucket : round.flat.layout.buckets) {
      largest = greater(largest, round.slice_for(bucket, round.rank).bytes);
      const std::string first = round.name_of_tensor(bucket.tensors.front());
      names_.push_back(
          bucket.tensors.size() == 1
              ? first
              : text("one of ", first, " to ", round.name_of_tensor(bucket.tensors.back())));
    }
    side_.emplace(call, engine.stream);
    received_ = allocate_result(call, engine, largest * round.ranks);
    digests_ = allocate_result(call, engine, digest_bytes(round.bucket_count()));
  }

  void start(const call_info& call, std::size_t count) {
    side_->fork(call);
    side_->engine().stream.zero(call, digests_of(next_), to_size(digest_bytes(count - next_)));
    for (; next_ < count; ++next_) {
      add_digest(call, side_->engine(), next_, 0);
      reduce(call, side_->engine(), next_);
    }
  }

  void finish(const call_info& call) {
    const bool sends = round_.plane != nullptr;
    const std::size_t early = next_;
    if (sends) side_->fork(call);
    for (; next_ < round_.bucket_count(); ++next_)
      reduce(call, sends ? side_->engine() : engine_, next_);
    next_ = 0;
    if (sends) side_->join(call);
    for (std::size_t index = 0; index < early; ++index) require_unchanged(call, index);
    if (round_.rank < round_.senders) zero_gradients(call);
    engine_.conclude(call);
  }

  /// Freeing device memory waits for the work that uses it.
  void stop() noexcept {}

  void zero_gradients(const call_info& call) const {
    engine_.stream.zero(call, round_.gradients().data, to_size(round_.gradients().bytes));
  }

 private:
  static std::int64_t digest_bytes(std::size_t buckets) noexcept {
    return static_cast<std::int64_t>(2 * buckets * sizeof(std::uint64_t));
  }
  [[nodiscard]] std::uint64_t* digests_of(std::size_t index) const noexcept {
    return reinterpret_cast<std::uint64_t*>(digests_.get()) + 2 * index;
  }

  void reduce(const call_info& call, Engine& engine, std::size_t index) const {
    const flat_bucket& bucket = round_.flat.layout.buckets[index];
    const region own = round_.slice_for(bucket, round_.rank);
    add_gradients_params params{round_.sum + round_.shard.starts[index],
                                round_.plane == nullptr ? own.data : received_.get(),
                                own.bytes / size_of(bucket.type),
                                round_.senders,
                                bucket.type,
                                round_.is_first};
    if (round_.plane != nullptr && !round_.is_ordered) {
      round_.plane->reduce_scatter(*round_.coll, device_context_of(engine), round_.slices(bucket),
                                   received_.get(), {bucket.type, op::sum});
      params.senders = 1;
    } else if (round_.plane != nullptr) {
      const auto sent_to = [&](int owner) {
        return round_.rank < round_.senders ? round_.slice_for(bucket, owner) : region{};
      };
      const auto received_from = [&](int sender) {
        return region{received_.get() + sender * own.bytes,
                      sender < round_.senders ? own.bytes : 0};
      };
      const collective_call& coll = *round_.coll;
      round_.plane->all_to_all(coll, device_context_of(engine), coll.list_regions(0, sent_to),
                               coll.list_regions(1, received_from),
                               round_.slice_for(bucket, round_.ranks - 1).bytes);
    }
    engine.launch(call, add_gradients_kernel<Engine>,
                  blocks_for_warps(params.elements / tile<4>::elements), block_threads, params);
  }

  void add_digest(const call_info& call, Engine& engine, std::size_t index, int which) const {
    const region whole = round_.gradient_of(round_.flat.layout.buckets[index]);
    const any_view bytes({whole.data, dtype::u8, {&whole.bytes, 1}, {}, memory_space::device});
    add_digest_sum(call, engine, {bytes, part_place{.run_length = whole.bytes, .runs = 1}},
                   digests_of(index) + which);
  }

  void require_unchanged(const call_info& call, std::size_t index) const {
    add_digest(call, engine_, index, 1);
    const auto raise = [](const call_info& at, const fault_source& source, const fault_details&) {
      refuse_late_write(at, source.argument);
    };
    for_each_index(call, engine_, 1,
                   reporting_test<is_unchanged>{
                       {digests_of(index)},
                       engine_.faults.sink(call, fault_stage::values, raise, names_[index])});
  }

  Engine& engine_;
  const reduction_round& round_;
  std::size_t next_ = 0;
  // Only for several ranks.
  std::vector<std::string> names_;  // Of each bucket's tensors.
  std::optional<side_stream<Engine>> side_;
  std::shared_ptr<std::byte> received_;
  std::shared_ptr<std::byte> digests_;
};

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
