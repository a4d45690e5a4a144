// Grouping a list of tensors into buckets, so that many small ones share a collective.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/pack/layout.hpp"

namespace lockstep {

/// 25 MiB, as in PyTorch's DistributedDataParallel.
inline constexpr std::int64_t default_bucket_bytes = std::int64_t{25} << 20;

/// Tensors of one dtype that are sent in one message.
struct bucket {
  dtype type;
  std::vector<std::size_t> members;  ///< Indices into the list of tensors, ascending.
  pack_layout layout;                ///< One slot for each member.
};

struct bucket_options {
  /// The most bytes of elements in a bucket, not counting gaps. 0 gives one bucket for each dtype.
  integer bucket_bytes = default_bucket_bytes;
  integer world_size = 1;  ///< As in `layout_options`.
};

/// Groups tensors by dtype and size, in sending order. Each dtype has one open bucket, which is
/// sent when the next tensor would overfill it; the rest follow in their dtypes' first order.
/// A tensor is never split, so one above the limit gets a bucket of its own.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<bucket> plan_buckets(const tensor_list& tensors,
                                               const bucket_options& options = {},
                                               call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/pack/detail/buckets/impl.hpp"
#endif
