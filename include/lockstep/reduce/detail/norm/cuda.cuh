// The CUDA kernels of the gradient norm and of clipping.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/exact_sum.hpp"
#include "lockstep/reduce/detail/local/cuda.cuh"

namespace lockstep::detail {

inline constexpr std::int64_t norm_warps = 2048;

/// Each warp adds its share to its own total, in an order that depends only on `count`.
LOCKSTEP_LAZY
__global__ void add_squares_kernel(double* totals, const std::byte* from, dtype type,
                                   std::int64_t count) {
  double sum = 0;
  for (std::int64_t at = warp_in_grid() * warp_lanes + lane_index(); at < count;
       at += norm_warps * warp_lanes) {
    const double value = float_of(load_bits(from, size_of(type), at), type);
    sum = fma(value, value, sum);
  }
  for (int apart = warp_lanes / 2; apart > 0; apart /= 2) {
    sum += __shfl_xor_sync(all_lanes, sum, apart);
  }
  if (lane_index() == 0) totals[warp_in_grid()] += sum;
}

/// The tensor's own memory if it is contiguous, else a copy.
template <on_cuda Engine>
std::byte* flat_copy_of(const call_info& call, Engine& engine, workspace_scope& scope,
                        const any_view& values) {
  engine.probe()(call, "a tensor", values);
  if (values.is_contiguous()) return bytes_of(values);
  std::byte* const flat = scope.take(values.size_bytes());
  move_flat(call, engine, values, direction::to_flat, flat);
  return flat;
}

/// The sum of the squares of all the tensors' elements. It waits for the stream.
template <on_cuda Engine>
exact_sum sum_of_squares(const call_info& call, Engine& engine, view_span tensors) {
  exact_sum sum;
  if (tensors.empty()) return sum;
  workspace_scope scope(call, engine.workspace);
  auto* const totals = scope.take<double>(norm_warps);
  engine.stream.zero(call, totals, norm_warps * sizeof(double));
  for (const any_view& values : tensors) {
    workspace_scope copy_scope(call, engine.workspace);
    const std::int64_t warps = std::min(norm_warps, ceil_div(values.size(), warp_lanes));
    engine.launch(call, add_squares_kernel<>, blocks_for_warps(warps), block_threads, totals,
                  flat_copy_of(call, engine, copy_scope, values), values.type(), values.size());
  }
  std::vector<double> copy(norm_warps);
  engine.stream.copy_and_wait(call, copy.data(), totals, norm_warps * sizeof(double));
  for (const double total : copy) sum.add(total);
  return sum;
}

template <on_cuda Engine>
void scale_tensors(const call_info& call, Engine& engine, view_span tensors, double factor) {
  for (const any_view& values : tensors) {
    workspace_scope scope(call, engine.workspace);
    std::byte* const flat = flat_copy_of(call, engine, scope, values);
    convert_elements(call, engine, {conversion::rule::number, values.type(), values.type(), factor},
                     flat, flat, values.size());
    if (!values.is_contiguous()) move_flat(call, engine, values, direction::from_flat, flat);
  }
}

}  // namespace lockstep::detail
