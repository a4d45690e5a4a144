// The CUDA kernel of the digest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cuda/atomic>

#include "lockstep/reduce/detail/local/cuda.cuh"
#include "lockstep/train/detail/digest/formula.hpp"
#include "lockstep/train/detail/named_parts.hpp"

namespace lockstep::detail {

/// What a warp sums. Pieces start at multiples of this in the whole tensor.
inline constexpr std::int64_t digest_piece_bytes = 8 * digest_block_bytes;

struct digest_params {
  std::byte* data;  ///< The part's elements, contiguous.
  std::int64_t element_bytes;
  std::int64_t pieces_per_run;
  part_place place;
  std::uint64_t* total;
};

template <class Engine>
__global__ __launch_bounds__(block_threads, blocks_per_sm::digest_kernel) void add_digest_kernel(
    const __grid_constant__ digest_params params) {
  using byte_tile = tile<1>;
  const std::int64_t run = warp_in_grid() / params.pieces_per_run;
  if (run >= params.place.runs) return;
  const std::int64_t bytes = params.place.run_length * params.element_bytes;
  const element_span own{params.data + run * bytes, bytes};
  const std::int64_t start = params.place.start_of(run) * params.element_bytes;
  const std::int64_t piece = start / digest_piece_bytes + warp_in_grid() % params.pieces_per_run;
  const std::int64_t end = lesser((piece + 1) * digest_piece_bytes, start + bytes);
  std::uint64_t sum = 0;
  for (std::int64_t at = greater(piece * digest_piece_bytes, start & -byte_tile::elements);
       at < end; at += byte_tile::elements) {
    byte_tile values;
    values.load(own, at - start);
    const auto first = static_cast<std::uint32_t>((at & (digest_block_bytes - 1)) / 4) +
                       4 * static_cast<std::uint32_t>(lane_index());
    std::uint64_t products = 0;
#pragma unroll
    for (std::uint32_t i = 0; i < 4 * byte_tile::steps; ++i) {
      products += std::uint64_t{values.step[i / 4].word[i % 4]} *
                  word_key(first + i / 4 * 4 * warp_lanes + i % 4);
    }
    sum += products * block_key(at / digest_block_bytes);
  }
  for (int apart = warp_lanes / 2; apart > 0; apart /= 2) {
    sum += __shfl_xor_sync(all_lanes, sum, apart);
  }
  if (lane_index() == 0 && sum != 0) {
    cuda::atomic_ref<std::uint64_t, cuda::thread_scope_device>(*params.total)
        .fetch_add(sum, cuda::memory_order_relaxed);
  }
}

/// Adds a part's sum to `total`, which is on the device. A part with gaps is summed from a copy.
template <on_cuda Engine>
void add_digest_sum(const call_info& call, Engine& engine, const tensor_part& part,
                    std::uint64_t* total) {
  workspace_scope scope(call, engine.workspace);
  const any_view& values = part.values;
  std::byte* const flat =
      values.is_contiguous() ? bytes_of(values) : scope.take(values.size_bytes());
  if (!values.is_contiguous()) move_flat(call, engine, values, direction::to_flat, flat);
  const std::int64_t size = size_of(values.type());
  const std::int64_t pieces = ceil_div(part.place.run_length * size, digest_piece_bytes) + 1;
  engine.launch(call, add_digest_kernel<Engine>, blocks_for_warps(pieces * part.place.runs),
                block_threads, digest_params{flat, size, pieces, part.place, total});
}

}  // namespace lockstep::detail
