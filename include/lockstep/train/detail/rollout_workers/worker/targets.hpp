// The memory into which a worker takes updates, and the digests of what it then holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/kernels.hpp"
#include "lockstep/train/detail/rollout_workers/messages.hpp"

namespace lockstep::detail {

/// One of the parts that a worker lists.
struct update_target {
  std::string name;
  any_view values;
  std::size_t written_as;  ///< Its own place in the list, or that of the first name of its tie.
};
using update_targets = std::vector<update_target>;

LOCKSTEP_LAZY
update_targets targets_of(const std::vector<listed_tensor>& tensors) {
  update_targets targets;
  std::vector<std::size_t> firsts;
  for (const listed_tensor& each : tensors) {
    firsts.push_back(targets.size());
    std::size_t written_as = firsts[each.tied_to];
    for (const tensor_part& part : each.parts)
      targets.push_back({each.name, part.values, written_as++});
  }
  return targets;
}

/// Contiguous targets like `live`, in `memory`.
LOCKSTEP_LAZY
update_targets staged_targets(const call_info& call, update_kernels& kernels,
                              const update_targets& live, std::shared_ptr<std::byte>& memory) {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  for (const update_target& each : live) {
    const bool is_tied = each.written_as != offsets.size();
    offsets.push_back(is_tied ? offsets[each.written_as] : bytes);
    if (!is_tied) bytes += padded_bytes(each.values.size_bytes());
  }
  memory = kernels.allocate(call, bytes);
  update_targets staged = live;
  for (std::size_t at = 0; at < live.size(); ++at) {
    const any_view& values = live[at].values;
    staged[at].values = any_view(
        {memory.get() + offsets[at], values.type(), values.extents(), {}, values.space(), true});
  }
  return staged;
}

/// The digest of each target as it is now. With `from`, it first copies those into them.
LOCKSTEP_LAZY
std::vector<std::uint64_t> digests_of_targets(const call_info& call, update_kernels& kernels,
                                              const update_targets& targets,
                                              const update_targets* from = nullptr) {
  std::vector<piece_copy> copies;
  for (std::size_t at = 0; at < targets.size(); ++at) {
    const any_view& values = targets[at].values;
    const bool is_tied = targets[at].written_as != at;
    copies.push_back({values, 0, is_tied ? 0 : values.size(),
                      from == nullptr ? nullptr : bytes_of((*from)[at].values), values.type()});
  }
  return kernels.copy(call, copies, direction::from_flat, true);
}

/// Why the `found` digests are not the `expected`, or nothing. A tie has the digest of its memory,
/// which must be right for each of its names.
LOCKSTEP_LAZY
std::string describe_difference(const update_targets& targets, std::span<const std::uint64_t> found,
                                std::span<const std::uint64_t> expected, std::int64_t version) {
  for (std::size_t at = 0; at < targets.size(); ++at) {
    const std::size_t first = targets[at].written_as;
    if (found[first] == expected[at]) continue;
    return text("its ", name_in_list("weights", targets[at].name), " lacks the digest of version ",
                version,
                first == at ? text(": something else has written to it, or bytes were damaged")
                            : text(": it is tied to ", quoted(targets[first].name),
                                   " here, but the trainers' two differ"));
  }
  return {};
}

/// Writes one update's buckets to the targets, and reads each piece back for its digest.
LOCKSTEP_LAZY
class basic_bucket_writer {
 public:
  /// `numbers` says which part is sent for each target.
  basic_bucket_writer(const update_targets& targets, std::span<const std::size_t> numbers)
      : digests(targets.size()),
        lengths(targets.size()),
        targets_(targets),
        types_(targets.size()),
        written_(targets.size()) {
    for (std::size_t at = 0; at < targets.size(); ++at) {
      const std::size_t part = numbers[at];
      const any_view& values = targets[at].values;
      if (lengths[part] != 0 && (lengths[part] != values.size() || types_[part] != values.type()))
        reject_frame("one part for two that differ");
      lengths[part] = values.size();
      types_[part] = values.type();
      if (targets[at].written_as == at) written_[part].push_back(at);
    }
  }

  /// Of the bucket, when it is whole.
  [[nodiscard]] std::int64_t bytes_of_bucket(const bucket_header& header, std::int64_t most) const {
    std::int64_t bytes = 0;
    for (const bucket_piece& each : header.pieces) {
      bytes += padded_bytes(each.count * size_of(types_[each.part]));
      if (bytes > most) reject_frame("a bucket that is too long");
    }
    return bytes;
  }

  /// Fills `bucket` with what the targets hold now, to which changes can be applied.
  void read(const call_info& call, update_kernels& kernels, const bucket_header& header,
            std::byte* bucket) {
    list_copies(header, bucket, 1);
    kernels.copy(call, copies_, direction::to_flat, false);
  }

  void write(const call_info& call, update_kernels& kernels, const bucket_header& header,
             std::byte* bucket) {
    list_copies(header, bucket, targets_.size());
    const std::vector<std::uint64_t> sums = kernels.copy(call, copies_, direction::from_flat, true);
    for (std::size_t at = 0; at < sums.size(); ++at) digests[copied_to_[at]] += sums[at];
  }

  std::vector<std::uint64_t> digests;  ///< By target.
  std::vector<std::int64_t> lengths;   ///< By part.

 private:
  /// For the first `most` targets of each piece.
  void list_copies(const bucket_header& header, std::byte* slot, std::size_t most) {
    copies_.clear();
    copied_to_.clear();
    for (const auto& [part, begin, count] : header.pieces) {
      for (std::size_t i = 0; i < lesser(most, written_[part].size()); ++i) {
        copied_to_.push_back(written_[part][i]);
        copies_.push_back({targets_[copied_to_.back()].values, begin, count, slot, types_[part]});
      }
      slot += padded_bytes(count * size_of(types_[part]));
    }
  }

  const update_targets& targets_;
  std::vector<dtype> types_;                       // By part.
  std::vector<std::vector<std::size_t>> written_;  // Each part's targets.
  std::vector<piece_copy> copies_;
  std::vector<std::size_t> copied_to_;
};
using bucket_writer = basic_bucket_writer<>;

}  // namespace lockstep::detail
