// One round of a step, in which each of the first ranks sends one gradient to the shards' owners.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/train/detail/shard_layout.hpp"

namespace lockstep::detail {

/// `rank`'s slice of a bucket, in the weights or the gradients.
inline region slice_in(std::byte* memory, const flat_bucket& bucket, int rank, int ranks) noexcept {
  const bucket_slice slice = slice_of(bucket, rank, ranks);
  return {memory + slice.offset, slice.elements * size_of(bucket.type)};
}

struct reduction_round {
  const flat_state& flat;
  const shard_layout& shard;
  float* sum;
  bool is_ordered;
  int rank;
  int ranks;
  const collective_call* coll = nullptr;  ///< The step.
  data_plane* plane = nullptr;            ///< Null if nothing has to be sent.
  int senders = 0;
  bool is_first = true;  ///< The sum starts at -0, so that the first addition changes no bit.

  [[nodiscard]] std::size_t bucket_count() const noexcept { return flat.layout.buckets.size(); }

  [[nodiscard]] region gradients() const noexcept {
    return {flat.gradient_memory.get(), flat.layout.trainable_bytes};
  }
  [[nodiscard]] region gradient_of(const flat_bucket& bucket) const noexcept {
    return slice_in(flat.gradient_memory.get(), bucket, 0, 1);
  }
  [[nodiscard]] region slice_for(const flat_bucket& bucket, int owner) const noexcept {
    return slice_in(flat.gradient_memory.get(), bucket, owner, ranks);
  }
  [[nodiscard]] regions slices(const flat_bucket& bucket) const {
    return coll->list_regions(0, [&](int owner) { return slice_for(bucket, owner); });
  }

  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string name_of_tensor(std::size_t tensor) const {
    return quoted(flat.weights[flat.layout.tensors[tensor].listed_at].name);
  }
};

/// `names` are one or more tensors.
LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_late_write(const call_info& call,
                                                       std::string_view names) {
  call.refuse(text("the gradient of ", names), "written after it was marked ready and sent",
              "call ready after a micro-batch's last write to it, under any name of a tie");
}

inline namespace LOCKSTEP_BUILD {

/// Reduces a round's buckets in their order, as early as it may. Each engine has one, with:
///
///   start(call, count)  the first `count` buckets are ready, so reduce them in the background
///   finish(call)        reduce the rest, and leave the gradients zero
///   stop()              wait until the background has stopped using the round
///   zero_gradients(call)
template <class Engine>
class bucket_scheduler;

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
