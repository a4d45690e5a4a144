// The embedding's gradient on CUDA. A stable sort groups the tokens by index, and each group is
// then summed in token order. No float is added atomically, so the bits are the CPU's on every run.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <type_traits>

#include "lockstep/embed/detail/embed/params.hpp"
#include "lockstep/embed/detail/indices/cuda.cuh"
#include "lockstep/exec/detail/cuda/copy.cuh"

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

template <class Engine>
__global__
__launch_bounds__(block_threads, blocks_per_sm::clear_table_kernel) void clear_table_kernel(
    const __grid_constant__ embed_params params) {
  if (warp_in_grid() >= params.table_rows()) return;
  tiled_copy::of_zeros(params.table_row(warp_in_grid()), params.width()).run_all();
}

/// The float sums for one warp's slice of a row of the table.
template <class T>
struct feature_sums {
  static constexpr int each = 8;
  static constexpr int features = each * warp_lanes;

  /// Adds the gradients that the first `count` lanes point to, in that order.
  LOCKSTEP_DEVICE void add(const embed_params& params, const T* own_source, int count) {
    constexpr int together = 4;  // A popular index has a long group, so its loads must overlap.
    for (int next = 0; next < count; next += together) {
      T terms[together][each];
#pragma unroll
      for (int i = 0; i < together; ++i) {
        const T* const source = from_lane(next + i, own_source);
#pragma unroll
        for (int j = 0; j < each; ++j) {
          const bool exists = next + i < count && feature(j) < params.width();
          terms[i][j] = exists ? source[feature(j) * params.vectors.inner_stride] : T{};
        }
      }
#pragma unroll
      for (int i = 0; i < together * each; ++i) sum[i % each] += terms[i / each][i % each];
    }
  }

  LOCKSTEP_DEVICE void write(const embed_params& params, std::int64_t index,
                             bool accumulate) const {
    const element_run row = params.table_row(index);
#pragma unroll
    for (int j = 0; j < each; ++j) {
      if (feature(j) >= params.width()) continue;
      std::byte* const to = row.at(feature(j));
      write_real(to, row.type, accumulate ? sum[j] + read_real(to, row.type) : sum[j]);
    }
  }

  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t feature(int j) const {
    return first + j * warp_lanes + lane_index();
  }

  std::int64_t first;
  float sum[each] = {};
};

/// One warp for each sorted token and each slice of the features. The warp whose token is the first
/// with its index sums all the tokens with that index, and the others return.
template <class T>
__global__
__launch_bounds__(block_threads, blocks_per_sm::sum_groups_kernel) void sum_groups_kernel(
    const __grid_constant__ embed_params params, const token_keys sorted, const bool accumulate) {
  const row_layout& rows = params.indices.rows;
  const std::int64_t slices = ceil_div(params.width(), feature_sums<T>::features);
  const std::int64_t start = warp_in_grid() / slices;
  if (start >= rows.tokens) return;
  const std::int64_t index = sorted.index_at(start);
  if (index == params.table_rows() || (start > 0 && sorted.index_at(start - 1) == index)) return;

  feature_sums<T> sums{warp_in_grid() % slices * feature_sums<T>::features};
  int members = warp_lanes;
  for (std::int64_t at = start + lane_index(); members == warp_lanes; at += warp_lanes) {
    const bool is_member = at < rows.tokens && sorted.index_at(at) == index;
    const token_place place(rows, is_member ? sorted.number_at(at) : 0);
    members = __popc(__ballot_sync(all_lanes, is_member));
    sums.add(params, params.vectors.at<T>(place.row, place.column), members);
  }
  sums.write(params, index, accumulate);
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

template <on_cuda Engine>
void scatter_gradients(const call_info& call, Engine& engine, const embed_params& params,
                       bool accumulate) {
  const std::int64_t tokens = params.indices.rows.tokens;
  workspace_scope scope(call, engine.workspace);
  const token_keys sorted = tokens == 0 ? token_keys{} : sort_tokens(call, engine, scope, params);
  if (!accumulate) {
    engine.launch(call, clear_table_kernel<Engine>, blocks_for_warps(params.table_rows()),
                  block_threads, params);
  }
  visit_real(params.vectors.type, [&]<class T>(T) {
    const std::int64_t warps = tokens * ceil_div(params.width(), feature_sums<T>::features);
    engine.launch(call, sum_groups_kernel<T>, blocks_for_warps(warps), block_threads, params,
                  sorted, accumulate);
  });
  engine.conclude(call);
}

}  // namespace lockstep::detail
