// A stable sort of the tokens by their index, for the embedding's gradient on CUDA.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <type_traits>

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/embed/detail/indices/cuda.cuh"

namespace lockstep::detail {

/// The sort keys: a token's index in the high bits, and its number among all tokens in the low
/// `number_bits`. Tokens that add nothing get the index `bound`, so they sort last.
struct token_keys {
  std::uint64_t* keys;
  int number_bits;

  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t index_at(std::int64_t at) const {
    return static_cast<std::int64_t>(keys[at] >> number_bits);
  }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t number_at(std::int64_t at) const {
    return static_cast<std::int64_t>(keys[at] & ((std::uint64_t{1} << number_bits) - 1));
  }

  /// The place of the first of `count` sorted keys that has this index or a greater one.
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t start_of(std::int64_t index,
                                                      std::int64_t count) const {
    std::int64_t low = 0;
    for (std::int64_t high = count; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      index_at(middle) < index ? low = middle + 1 : high = middle;
    }
    return low;
  }

  /// Whether any of `count` sorted keys has this index.
  [[nodiscard]] LOCKSTEP_DEVICE bool holds(std::int64_t index, std::int64_t count) const {
    for (std::int64_t low = 0, high = count; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      const std::int64_t found = index_at(middle);
      if (found == index) return true;
      found < index ? low = middle + 1 : high = middle;
    }
    return false;
  }
};

template <class Engine>
__global__ void key_kernel(const __grid_constant__ embed_params params,
                           const __grid_constant__ index_checker checker,
                           const token_keys unsorted) {
  checker.check_offsets(params.indices);
  const std::int64_t number = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (number >= params.indices.rows.tokens) return;
  const live_index index = checker.read(params.indices, {params.indices.rows, number});
  const auto group = static_cast<std::uint64_t>(index ? index.value : params.table_rows());
  unsorted.keys[number] = group << unsorted.number_bits | static_cast<std::uint64_t>(number);
}

template <on_cuda Engine>
token_keys sort_tokens(const call_info& call, Engine& engine, workspace_scope& scope,
                       const embed_params& params) {
  const std::int64_t tokens = params.indices.rows.tokens;
  const auto number_bits = static_cast<int>(std::bit_width(to_size(tokens)));
  const int key_bits =
      number_bits + static_cast<int>(std::bit_width(to_size(params.table_rows() | 1)));
  if (key_bits > 64 || tokens > INT32_MAX) {
    call.refuse_shape("indices", text(tokens, " tokens"), "a device takes fewer than",
                      "2^31, and 2^62 over the table's rows", "split the batch, and accumulate");
  }
  // Its type depends on `Engine`, so that the sort is compiled only where it is used.
  cub::DoubleBuffer<std::enable_if_t<on_cuda<Engine>, std::uint64_t>> keys;
  std::size_t sort_bytes = 0;
  const auto sort = [&](void* storage) {
    engine.stream.run(call, "sort the tokens", [&] {
      return cub::DeviceRadixSort::SortKeys(storage, sort_bytes, keys, static_cast<int>(tokens),
                                            number_bits, key_bits, engine.stream.handle());
    });
  };
  sort(nullptr);
  auto* const memory =
      scope.take<std::uint64_t>(2 * tokens + ceil_div(static_cast<std::int64_t>(sort_bytes), 8));
  keys = {memory, memory + tokens};
  engine.launch(call, key_kernel<Engine>, ceil_div(tokens, block_threads), block_threads, params,
                index_checker(call, engine, params.indices.rows, params.limit),
                token_keys{memory, number_bits});
  sort(memory + 2 * tokens);
  return {keys.Current(), number_bits};
}

}  // namespace lockstep::detail
