// The CUDA kernels of the gradient norm and of clipping.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/reduce/detail/local/cuda.cuh"

namespace lockstep::detail {

/// A warp sums this many bytes of a tensor in double, and those sums are added exactly. So the bits
/// depend on neither the addresses, the order of the list nor the launches.
inline constexpr std::int64_t squares_piece_bytes = 16384;

/// The contiguous tensors of one launch.
struct squares_batch {
  static constexpr int most_tensors = 512;

  struct entry {
    std::byte* data;
    std::int64_t bytes;
    std::uint32_t first_piece;
    dtype type;
  };

  int count;
  std::uint32_t pieces;
  entry entries[most_tensors];
};

/// Every lane gets the sum.
LOCKSTEP_DEVICE double squares_of_piece(const squares_batch::entry& each, std::int64_t piece) {
  using byte_tile = tile<1>;
  double sum = 0;
  const auto add = [&](double value) { sum = ::fma(value, value, sum); };
  const std::int64_t end = lesser((piece + 1) * squares_piece_bytes, each.bytes);
  for (std::int64_t first = piece * squares_piece_bytes; first < end;
       first += byte_tile::elements) {
    byte_tile values;
    values.load({each.data, each.bytes}, first);
    const auto word = [&](int at) { return values.step[at / 4].word[at % 4]; };
    if (each.type == dtype::f64) {
#pragma unroll
      for (int i = 0; i < 4 * byte_tile::steps; i += 2) add(double_of(word(i), word(i + 1)));
      continue;
    }
    visit_real_word(each.type, [&]<class Word>(Word) {
#pragma unroll
      for (int i = 0; i < 4 * byte_tile::steps * Word::count; ++i)
        add(Word::get(word(i / Word::count), i % Word::count));
    });
  }
  for (int apart = warp_lanes / 2; apart > 0; apart /= 2) {
    sum += __shfl_xor_sync(all_lanes, sum, apart);
  }
  return sum;
}

/// Adds the `terms` that the block's threads have put in shared memory. All of them call it.
template <std::size_t Count>
LOCKSTEP_DEVICE void add_by_block(const double (&terms)[Count], exact_sum* total) {
  __shared__ cub::Uninitialized<exact_sum> of_block;
  auto* const words = reinterpret_cast<std::int64_t*>(&of_block);
  static_assert(sizeof(exact_sum) / 8 <= block_threads);
  if (threadIdx.x < sizeof(exact_sum) / 8) words[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (const double each : terms) of_block.Alias().add(each);
  }
  __syncthreads();
  merge_by_block({total, {sizeof(exact_sum), sizeof(exact_sum)}}, words, sizeof(exact_sum));
}

template <class Engine>
__global__
__launch_bounds__(block_threads, blocks_per_sm::add_squares_kernel) void add_squares_kernel(
    const __grid_constant__ squares_batch batch, exact_sum* total) {
  __shared__ double of_warp[block_warps];
  double own = 0;
  if (const std::int64_t piece = warp_in_grid(); piece < batch.pieces) {
    const squares_batch::entry& each = batch.entries[entry_of_piece(batch, piece)];
    own = squares_of_piece(each, piece - each.first_piece);
  }
  if (lane_index() == 0) of_warp[warp_in_block()] = own;
  add_by_block(of_warp, total);
}

/// Adds the squares of all the tensors' elements to `total`, which is on the device.
template <on_cuda Engine>
void add_squares(const call_info& call, Engine& engine, view_span tensors, exact_sum* total) {
  squares_batch batch = {};
  const auto launch = [&] {
    engine.launch(call, add_squares_kernel<Engine>, blocks_for_warps(batch.pieces), block_threads,
                  batch, total);
    batch.count = 0;
    batch.pieces = 0;
  };
  for (const any_view& values : tensors) {
    if (values.size() == 0) continue;
    engine.probe()(call, "a tensor", values);
    // A tensor with gaps is summed from a copy, so that its strides change no bit.
    workspace_scope scope(call, engine.workspace);
    const bool is_copied = !values.is_contiguous();
    std::byte* const flat = is_copied ? scope.take(values.size_bytes()) : bytes_of(values);
    if (is_copied) move_flat(call, engine, values, direction::to_flat, flat);
    batch.entries[batch.count++] = {flat, values.size_bytes(), batch.pieces, values.type()};
    batch.pieces += static_cast<std::uint32_t>(ceil_div(values.size_bytes(), squares_piece_bytes));
    if (is_copied || batch.count == squares_batch::most_tensors) launch();
  }
  launch();
}

/// The tensors do not overlap, and `add_squares` has checked their memory.
template <on_cuda Engine>
void scale_tensors(const call_info& call, Engine& engine, view_span tensors, scale_factor factor) {
  pack_launcher<Engine> launcher(call, engine, {direction::from_flat, nullptr, factor});
  for (const any_view& values : tensors) launcher.add(values, {values.type(), values.size()});
  launcher.finish();
}

}  // namespace lockstep::detail
