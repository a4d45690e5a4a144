// The state of `flat_parameters`. Weights and gradients have the same offsets in their memories.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/named_tensor.hpp"

namespace lockstep::detail {

/// Tensors, buckets and shards start at multiples of this many elements. So a block belongs to one
/// tensor and one rank, and a sum over a block does not depend on the number of ranks.
inline constexpr std::int64_t block_elements = 1024;

/// One for all names of a tie.
struct flat_tensor {
  std::size_t listed_at;  ///< Its first name's place in `flat_state::weights`.
  dtype type;
  std::int64_t elements;  ///< Zeros follow them, up to the end of the block.
  bool is_trainable;
  std::int64_t offset = 0;  ///< In bytes.
};

/// Whole blocks of one dtype. A large tensor spans several.
struct flat_bucket {
  dtype type;
  std::int64_t offset;  ///< In bytes.
  std::int64_t blocks;
  std::vector<std::size_t> tensors;  ///< Those with an element in it, by ascending offset.
};

struct flat_layout {
  std::vector<flat_tensor> tensors;
  std::vector<std::size_t> tensor_of;  ///< For each place in `flat_state::weights`.
  /// In the order in which a backward pass would complete them: the last tensors first.
  std::vector<flat_bucket> buckets;
  std::int64_t trainable_bytes = 0;  ///< The buckets cover these. The frozen tensors follow.
  std::int64_t bytes = 0;
  std::int64_t digest = 0;  ///< Of the names, dtypes, shapes, ties, frozen ones and buckets.
};

struct flat_state {
  flat_layout layout;
  memory_space space;
  std::shared_ptr<std::byte> weight_memory;
  std::shared_ptr<std::byte> gradient_memory;
  named_tensors weights;
  named_tensors gradients;
  std::vector<std::size_t> gradient_of;  ///< For each weight, unless it is frozen.
  std::vector<std::size_t> by_name;      ///< The places in `weights`, sorted by name.
};

}  // namespace lockstep::detail
