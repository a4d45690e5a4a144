// Which blocks of each bucket a rank owns. Laid end to end, they are the rank's shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/portable.hpp"
#include "lockstep/train/detail/flat_parameters/types.hpp"

namespace lockstep::detail {

/// Whole blocks of flat memory. It may be empty.
struct bucket_slice {
  std::int64_t offset;  ///< In bytes.
  std::int64_t elements;
};

inline bucket_slice slice_of(const flat_bucket& bucket, int rank, int ranks) noexcept {
  const auto start = [&](int of) { return bucket.blocks * of / ranks * block_elements; };
  return {bucket.offset + start(rank) * size_of(bucket.type), start(rank + 1) - start(rank)};
}

/// A tensor's elements within a rank's slice of one bucket. It starts a block, and is not empty.
struct shard_piece {
  std::size_t tensor;
  std::int64_t first;         ///< In the tensor.
  std::int64_t count;         ///< Without the padding up to the end of its last block.
  std::int64_t offset;        ///< In bytes of flat memory.
  std::int64_t shard_offset;  ///< In elements.
};

struct shard_layout {
  LOCKSTEP_LAZY
  shard_layout(const flat_layout& layout, int rank, int ranks) {
    for (const flat_bucket& bucket : layout.buckets) {
      const bucket_slice own = slice_of(bucket, rank, ranks);
      const std::int64_t size = size_of(bucket.type);
      for (const std::size_t at : bucket.tensors) {
        const flat_tensor& each = layout.tensors[at];
        const std::int64_t begin = greater(each.offset, own.offset);
        const std::int64_t end =
            lesser(each.offset + each.elements * size, own.offset + own.elements * size);
        if (begin >= end) continue;
        pieces.push_back({at, (begin - each.offset) / size, (end - begin) / size, begin,
                          elements + (begin - own.offset) / size});
      }
      starts.push_back(elements);
      elements += own.elements;
    }
  }

  std::int64_t elements = 0;         ///< With the padding.
  std::vector<std::int64_t> starts;  ///< Where the slice of each bucket starts in the shard.
  std::vector<shard_piece> pieces;   ///< By ascending `shard_offset`.
};

}  // namespace lockstep::detail
