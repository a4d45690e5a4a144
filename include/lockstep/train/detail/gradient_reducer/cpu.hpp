// The gradient reducer on the CPU. A gradient is read once and zeroed in the same pass, and the sum
// reads the other ranks' slices straight from the transport's buffers.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "lockstep/comm/detail/call_queue.hpp"
#include "lockstep/comm/detail/transport/round_transport.hpp"
#include "lockstep/reduce/detail/local/cpu.hpp"
#include "lockstep/train/detail/gradient_reducer/params.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

inline constexpr std::int64_t gradient_lookahead = 2048;

/// Copies whole lines, and zeroes them.
struct take_gradient_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(std::byte* to, const region from) {
    for (std::int64_t at = 0; at < from.bytes; at += cache_line) {
      auto* const line = reinterpret_cast<float*>(from.data + at);
      prefetch(line, gradient_lookahead);
      V::load(line).store(reinterpret_cast<float*>(to + at));
      V(0.0F).store(line);
    }
  }
};

/// Adds the sources to `sum` in their order. `own` is this rank's gradient, which it zeroes.
struct add_slices_kernel {
  template <class V, class T>
  static LOCKSTEP_INLINE void run(float* sum, const source_list from, T* own,
                                  const std::int64_t count, const bool is_first,
                                  const stores mode) {
    for (std::int64_t at = 0; at < count; at += lane_count) {
      if (!is_first) prefetch(sum + at, gradient_lookahead);
      V total = is_first ? V(-0.0F) : V::load(sum + at);
      for (const std::byte* source : from) {
        prefetch(elements_of<T>(source) + at, gradient_lookahead);
        total = total + V::load(elements_of<T>(source) + at);
      }
      if (own != nullptr) V(0.0F).store(own + at);
      mode == stores::streaming ? total.stream(sum + at) : total.store(sum + at);
    }
    if (mode == stores::streaming) finish_streaming();
  }
};

/// The offset of the first line that has a bit set, or else the length.
struct find_write_kernel {
  template <class V>
  static LOCKSTEP_INLINE std::int64_t run(const region zeros) {
    for (std::int64_t at = 0; at < zeros.bytes; at += cache_line) {
      prefetch(zeros.data + at, gradient_lookahead);
      if (V::template nonzero<4>(zeros.data + at, ~0U) != 0) return at;
    }
    return zeros.bytes;
  }
};

template <on_cpu Engine>
class bucket_scheduler<Engine> {
 public:
  bucket_scheduler(const call_info& /*call*/, Engine& engine, const reduction_round& round) noexcept
      : engine_(engine), level_(engine.level()), round_(round) {}

  /// Without a worker thread, `finish` does it all.
  void start(const call_info& /*call*/, std::size_t count) {
    call_queue* const queue = queue_of(&group());
    if (queue == nullptr) return;
    group().job().register_call();  // It may come from another thread.
    advance_stage(count);
    ready_.store(count);
    if (!is_queued_.exchange(true)) queue->push([this] { run_on_worker(); });
  }

  /// The caller's thread takes over from the worker, since it has nothing else to do.
  void finish(const call_info& call) {
    if (round_.plane != nullptr) {
      await_stage();
      stop();
      group().require_healthy(call);
    }
    for (std::size_t sent = 0; sent < next_; ++sent) require_zero(call, sent);
    for (; next_ < round_.bucket_count(); ++next_) reduce(next_);
    next_ = 0;
  }

  /// In mid-round, as under an exception, a peer that the worker waits for may be waiting for this
  /// rank in another group. The search for deadlocks must see that.
  void stop() {
    ready_.store(0);
    if (!group().worker()) return;
    if (stage_ != 0) await_stage();
    group().worker()->drain();
  }

  void zero_gradients(const call_info& /*call*/) const {
    in_parallel(round_.gradients(),
                [](region piece) { std::memset(piece.data, 0, to_size(piece.bytes)); });
  }

 private:
  [[nodiscard]] checked_group& group() const noexcept { return *as_checked(round_.coll->group()); }

  /// Each round is a stage of the step. A rank has reached it once all its buckets are ready.
  void advance_stage(std::size_t ready) {
    if (stage_ == 0) stage_ = group().begin_stage(awaited_);
    if (ready == round_.bucket_count() && !std::exchange(is_issued_, true)) group().issue_async();
  }

  void await_stage() {
    advance_stage(round_.bucket_count());
    awaited_.store(std::exchange(stage_, 0));
    is_issued_ = false;
  }

  void run_on_worker() noexcept {
    is_queued_.store(false);
    try {
      for (; next_ < ready_.load() && !group().job().has_failed(); ++next_) reduce(next_);
    } catch (...) {
      group().fail();  // The reducer's next call throws it.
      group().job().mark_async_failure();
    }
  }

  void reduce(std::size_t index) {
    const flat_bucket& bucket = round_.flat.layout.buckets[index];
    const region own = round_.slice_for(bucket, round_.rank);
    const auto add = [&](region piece, source_list sources) {
      visit_real(bucket.type, [&]<class T>(T) {
        constexpr std::int64_t size = sizeof(T);
        run_kernel<add_slices_kernel>(
            level_, round_.sum + round_.shard.starts[index] + (piece.data - own.data) / size,
            sources, round_.rank < round_.senders ? reinterpret_cast<T*>(piece.data) : nullptr,
            piece.bytes / size, round_.is_first,
            round_.is_first ? stores_for(4 * round_.shard.elements) : stores::cached);
      });
    };
    if (round_.plane == nullptr) {
      return in_parallel(own, [&](region piece) {
        const std::byte* const source = piece.data;
        add(piece, {&source, to_size(round_.senders)});
      });
    }
    static_cast<round_transport*>(round_.plane)
        ->all_to_all_by(
            *round_.coll, round_.slices(bucket), round_.senders,
            [&](std::byte* to, region piece) {
              run_kernel<take_gradient_kernel>(level_, to, piece);
            },
            add);
  }

  /// Only a bucket that left during the backward pass can have been written since.
  void require_zero(const call_info& call, std::size_t index) const {
    const flat_layout& layout = round_.flat.layout;
    const flat_bucket& bucket = layout.buckets[index];
    const region whole = round_.gradient_of(bucket);
    const auto first_write = [&](region piece) {
      return run_kernel<find_write_kernel>(level_, piece);
    };
    std::atomic<bool> is_written = false;
    in_parallel(whole, [&](region piece) {
      if (first_write(piece) < piece.bytes) is_written.store(true);
    });
    if (!is_written.load()) return;
    const std::int64_t offset = bucket.offset + first_write(whole);
    const auto after =
        std::partition_point(bucket.tensors.begin(), bucket.tensors.end(),
                             [&](std::size_t at) { return layout.tensors[at].offset <= offset; });
    refuse_late_write(call, round_.name_of_tensor(after[-1]));
  }

  /// On the executor's threads, so never from the worker.
  template <class Body>
  void in_parallel(region whole, const Body& body) const {
    constexpr std::int64_t unit = 2 * block_elements;  // Every block's bytes are a multiple.
    const std::int64_t units = whole.bytes / unit;
    engine_.parallel_for(units, engine_.workers_for(units, 0.1 * static_cast<double>(whole.bytes)),
                         [&](std::int64_t begin, std::int64_t end, int) {
                           body(region{whole.data + begin * unit, (end - begin) * unit});
                         });
  }

  Engine& engine_;
  simd_level level_;
  const reduction_round& round_;
  std::size_t next_ = 0;  // The worker has it from `start` to `stop`.
  std::atomic<std::size_t> ready_ = 0;
  // Sequentially consistent, with `ready_`: a task that is yet to start sees the latest count.
  std::atomic<bool> is_queued_ = false;
  std::int64_t stage_ = 0;  // The round's number among the group's calls, once it has begun.
  bool is_issued_ = false;
  std::atomic<std::int64_t> awaited_ = 0;  // The last round that the program has waited for.
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
