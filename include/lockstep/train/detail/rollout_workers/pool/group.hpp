// Makes the buckets of the workers that hold the same parts: it cuts, casts, digests and compares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/pool/delivery.hpp"
#include "lockstep/train/detail/rollout_workers/pool/gather.hpp"

namespace lockstep::detail {

/// What lasts from one update to the next. The same parts always fall into the same buckets.
struct worker_group {
  std::vector<sent_part> parts;
  std::vector<std::shared_ptr<std::byte>> base = {};  ///< With deltas, the buckets last sent.
  std::optional<std::int64_t> base_version = {};
};

/// Every tensor once, whole and in the trainers' dtype.
LOCKSTEP_LAZY
std::vector<sent_part> whole_parts(const source_tensors& sources) {
  std::vector<sent_part> parts;
  for (std::size_t at = 0; at < sources.tensors.size(); ++at) {
    const source_tensor& each = sources.tensors[at];
    if (!each.parts.empty())
      parts.push_back({at, each.type, {.run_length = each.elements, .runs = 1}});
  }
  return parts;
}

/// Whether `parts` have all of `wholes`, in any dtype. Both ascend by tensor.
LOCKSTEP_LAZY
bool covers(std::span<const sent_part> parts, std::span<const sent_part> wholes) noexcept {
  auto next = wholes.begin();
  for (const sent_part& each : parts) {
    if (next != wholes.end() && each.tensor == next->tensor &&
        elements_of(each.place) == elements_of(next->place))
      ++next;
  }
  return next == wholes.end();
}

/// Adds what `chunks` hold to the `digests` of the `wholes`, and copies nothing.
LOCKSTEP_LAZY
void add_digests(const call_info& call, update_kernels& kernels, std::span<const sent_part> wholes,
                 std::span<const source_chunk> chunks, std::span<std::uint64_t> digests) {
  std::vector<piece_copy> pieces;
  std::vector<std::size_t> places;
  for (const source_chunk& chunk : chunks) {
    const auto whole =
        std::partition_point(wholes.begin(), wholes.end(),
                             [&](const sent_part& each) { return each.tensor < chunk.tensor; });
    places.push_back(to_size(whole - wholes.begin()));
    pieces.push_back({{chunk.data, whole->type, kernels.context().space, chunk.begin, whole->place},
                      chunk.begin,
                      chunk.end - chunk.begin,
                      nullptr,
                      whole->type});
  }
  const std::vector<std::uint64_t> sums = kernels.copy(call, pieces, direction::from_flat, true);
  for (std::size_t at = 0; at < sums.size(); ++at) digests[places[at]] += sums[at];
}

/// One group's part in one update.
LOCKSTEP_LAZY
class basic_group_update {
 public:
  basic_group_update(worker_group& its_group, bool keeps_base)
      : group(&its_group), digests(its_group.parts.size()), keeps_base_(keeps_base) {}

  /// Packs and sends what the group holds of `chunks`.
  void add(const call_info& call, const source_tensors& sources, update_kernels& kernels,
           bucket_delivery& delivery, std::int64_t bucket_bytes,
           std::span<const source_chunk> chunks) {
    const std::vector<sent_part>& parts = group->parts;
    for (const source_chunk& chunk : chunks) {
      while (first_part_ < parts.size() && parts[first_part_].tensor < chunk.tensor) ++first_part_;
      for (auto at = first_part_; at < parts.size() && parts[at].tensor == chunk.tensor; ++at) {
        const auto& [tensor, type, place] = parts[at];
        const strided_elements elements(chunk.data, sources.tensors[tensor].type,
                                        kernels.context().space, chunk.begin, place);
        const std::int64_t end = count_before(place, chunk.end);
        for (std::int64_t begin = count_before(place, chunk.begin); begin < end;) {
          if (bucket_.data == nullptr) bucket_ = {delivery.next_bucket(call), 0};
          const std::int64_t count =
              lesser(end - begin, (bucket_bytes - bucket_.bytes) / size_of(type));
          header_.pieces.push_back({at, begin, count});
          copies_.push_back({elements, begin, count, bucket_.data + bucket_.bytes, type});
          bucket_.bytes += padded_bytes(count * size_of(type));
          begin += count;
          if (bucket_.bytes == bucket_bytes) flush(call, kernels, delivery);
        }
      }
    }
    if (bucket_.bytes > 0) flush(call, kernels, delivery);
  }

  worker_group* group;
  std::vector<worker_pointer> behind;  ///< Those that get every bucket whole.
  std::vector<worker_pointer> at_base;
  std::vector<std::uint64_t> digests;  ///< By part.

 private:
  void flush(const call_info& call, update_kernels& kernels, bucket_delivery& delivery) {
    const std::vector<std::uint64_t> sums = kernels.copy(call, copies_, direction::to_flat, true);
    for (std::size_t at = 0; at < sums.size(); ++at) digests[header_.pieces[at].part] += sums[at];
    delivery.send(call, behind, header_, bucket_);
    if (keeps_base_ && buckets_ == group->base.size())
      group->base.push_back(kernels.allocate(call, bucket_.bytes));
    if (!at_base.empty()) {
      std::byte* const changes = delivery.next_bucket(call);
      header_.changes = kernels.find_changes(call, bucket_, group->base[buckets_].get(), changes);
      delivery.send(
          call, at_base, header_,
          header_.changes < 0 ? bucket_ : region{changes, header_.changes * change_bytes});
    } else if (keeps_base_) {
      kernels.copy_and_wait(call, {group->base[buckets_].get(), bucket_.bytes}, bucket_.data);
    }
    ++buckets_;
    header_ = {};
    copies_.clear();
    bucket_ = {};
  }

  bool keeps_base_;
  std::size_t first_part_ = 0;  // Those before it are of earlier tensors.
  std::size_t buckets_ = 0;
  // The bucket that is being filled.
  region bucket_;
  bucket_header header_;
  std::vector<piece_copy> copies_;
};
using group_update = basic_group_update<>;

}  // namespace lockstep::detail
