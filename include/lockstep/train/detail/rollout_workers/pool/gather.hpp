// Brings the trainers' tensors to rank 0, a bucket at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/train/detail/rollout_workers/kernels.hpp"
#include "lockstep/train/detail/rollout_workers/pool/sources.hpp"

namespace lockstep::detail {

/// A tensor's elements [begin, end), in the trainers' dtype.
struct source_chunk {
  std::size_t tensor;
  std::int64_t begin;
  std::int64_t end;
  std::byte* data = nullptr;  ///< On rank 0, where they lie in order.
};

LOCKSTEP_LAZY
class basic_source_gatherer {
 public:
  basic_source_gatherer(const source_tensors& sources, update_kernels& kernels,
                        std::int64_t bucket_bytes) noexcept
      : sources_(sources), kernels_(kernels), bucket_bytes_(bucket_bytes) {}

  /// Every rank calls it. Rank 0 gets `visit(chunks)` for each bucket, and always the same chunks.
  void run(const collective_call& coll, function_ref<void(std::span<const source_chunk>)> visit) {
    std::vector<source_chunk> chunks;
    std::int64_t room = bucket_bytes_;
    const auto flush = [&] {
      gather(coll, chunks);
      if (coll.rank() == 0) visit(chunks);
      chunks.clear();
      room = bucket_bytes_;
    };
    for (std::size_t at = 0; at < sources_.tensors.size(); ++at) {
      const source_tensor& each = sources_.tensors[at];
      for (std::int64_t begin = 0; each.tied_to == at && begin < each.elements;) {
        const std::int64_t count = lesser(each.elements - begin, room / size_of(each.type));
        chunks.push_back({at, begin, begin + count});
        begin += count;
        room -= padded_bytes(count * size_of(each.type));
        if (room == 0) flush();
      }
    }
    if (!chunks.empty()) flush();
  }

 private:
  /// Memory that is allocated only if it is needed.
  struct buffer {
    std::shared_ptr<std::byte> memory;
    std::int64_t bytes = 0;
  };

  std::byte* reserve(const call_info& call, buffer& kept, std::int64_t bytes) {
    if (bytes > kept.bytes) {
      kept = {};
      kept = {kernels_.allocate(call, bytes), bytes};
    }
    return kept.memory.get();
  }

  /// Calls `visit(chunk, part, begin, count)` for each range of a part that has to be copied.
  template <class Visitor>
  void for_each_range(std::span<source_chunk> chunks, const Visitor& visit) const {
    for (source_chunk& chunk : chunks) {
      for (const source_part& part : sources_.tensors[chunk.tensor].parts) {
        const std::int64_t begin = count_before(part.place, chunk.begin);
        const std::int64_t count = count_before(part.place, chunk.end) - begin;
        if (count == chunk.end - chunk.begin && part.rank == 0 && part.values.size() > 0 &&
            part.values.is_contiguous()) {  // Rank 0 reads these where they are.
          chunk.data = bytes_of(part.values) + begin * size_of(part.values.type());
        } else if (count > 0) {
          visit(chunk, part, begin, count);
        }
      }
    }
  }

  void gather(const collective_call& coll, std::span<source_chunk> chunks) {
    const call_info& call = coll.call();
    const bool is_root = coll.rank() == 0;
    const auto type_of = [&](const source_chunk& chunk) {
      return sources_.tensors[chunk.tensor].type;
    };
    std::vector<region> packed(to_size(coll.size()));  // By rank.
    for_each_range(chunks, [&](auto& chunk, auto& part, std::int64_t, std::int64_t count) {
      packed[to_size(part.rank)].bytes += padded_bytes(count * size_of(type_of(chunk)));
    });
    std::int64_t held = 0;
    for (int rank = 0; rank < coll.size(); ++rank)
      held += is_root || rank == coll.rank() ? packed[to_size(rank)].bytes : 0;
    const region all{reserve(call, packed_, held), held};
    std::vector<std::byte*> next(packed.size(), all.data);
    for (std::size_t rank = 1; is_root && rank < next.size(); ++rank)
      next[rank] = next[rank - 1] + packed[rank - 1].bytes;
    for (std::size_t rank = 0; rank < next.size(); ++rank) packed[rank].data = next[rank];

    std::vector<piece_copy> outgoing;
    std::vector<piece_copy> incoming;
    std::byte* free = is_root && held > 0 ? reserve(call, ordered_, bucket_bytes_) : nullptr;
    for_each_range(chunks, [&](auto& chunk, auto& part, std::int64_t begin, std::int64_t count) {
      if (!is_root && part.rank != coll.rank()) return;
      const dtype type = type_of(chunk);
      std::byte*& slot = next[to_size(part.rank)];
      if (part.rank == coll.rank()) outgoing.push_back({part.values, begin, count, slot, type});
      if (is_root && chunk.data == nullptr) {
        chunk.data = free;
        free += padded_bytes((chunk.end - chunk.begin) * size_of(type));
      }
      if (is_root) {
        incoming.push_back({{chunk.data, type, kernels_.context().space, chunk.begin, part.place},
                            begin,
                            count,
                            slot,
                            type});
      }
      slot += padded_bytes(count * size_of(type));
    });
    kernels_.copy(call, outgoing, direction::to_flat, false);
    send_to_root(coll, all, packed);
    kernels_.copy(call, incoming, direction::from_flat, false);
  }

  /// `packed` lie within `all`. Without NCCL, device memory goes through the host.
  void send_to_root(const collective_call& coll, region all, std::span<const region> packed) {
    std::int64_t longest = 0;
    for (const region& each : packed.subspan(1)) longest = greater(longest, each.bytes);
    if (longest == 0) return;
    const bool stages = !kernels_.is_on_host() && !coll.has_device_plane();
    if (stages) {
      on_host_.resize(to_size(all.bytes));
      kernels_.copy_and_wait(coll.call(), {on_host_.data(), all.bytes}, all.data);
    }
    const auto from_to = [&](int from, int to) {
      if (from == 0 || to != 0) return region{};
      const region part = packed[to_size(from)];
      return stages ? region{on_host_.data() + (part.data - all.data), part.bytes} : part;
    };
    const device_context where = stages ? device_context{} : kernels_.context();
    coll.plane_for(where.space)
        ->all_to_all(
            coll, where, coll.list_regions(0, [&](int to) { return from_to(coll.rank(), to); }),
            coll.list_regions(1, [&](int from) { return from_to(from, coll.rank()); }), longest);
    if (stages && coll.rank() == 0) kernels_.copy_and_wait(coll.call(), all, on_host_.data());
  }

  const source_tensors& sources_;
  update_kernels& kernels_;
  std::int64_t bucket_bytes_;
  buffer packed_;   // Each rank's ranges, end to end.
  buffer ordered_;  // The chunks that are made from them.
  std::vector<std::byte> on_host_;
};
using source_gatherer = basic_source_gatherer<>;

}  // namespace lockstep::detail
