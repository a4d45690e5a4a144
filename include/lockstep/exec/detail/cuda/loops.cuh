// The loops of skeletons/loops.hpp on CUDA.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "lockstep/exec/detail/cuda/copy.cuh"
#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/exec/detail/skeletons/loops.hpp"

namespace lockstep::detail {

template <class Body>
__global__ void index_kernel(std::int64_t count, const __grid_constant__ Body body) {
  const std::int64_t at = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (at < count) body(at);
}

template <class Body>
void for_each_index(const call_info& call, cuda_engine& engine, std::int64_t count,
                    const Body& body) {
  engine.launch(call, index_kernel<Body>, ceil_div(count, block_threads), block_threads, count,
                body);
}

template <class Test>
struct reporting_test {
  Test test;
  fault_sink sink;

  LOCKSTEP_DEVICE void operator()(std::int64_t at) const {
    if (const check_result found = test(at); found.is_bad) sink.report(at, found.facts);
  }
};

template <class Test>
void require_each(const call_info& call, cuda_engine& engine, std::int64_t count,
                  const Test& test) {
  const auto raise = [](const call_info& at, const fault_source&, const fault_details& facts) {
    Test::refuse(at, facts);
  };
  for_each_index(call, engine, count,
                 reporting_test<Test>{test, engine.faults.sink(call, fault_stage::values, raise)});
}

/// A warp for each vector.
template <class Pair>
__global__ __launch_bounds__(block_threads, blocks_per_sm::move_kernel) void move_kernel(
    std::int64_t count, std::int64_t width, const __grid_constant__ Pair pair) {
  if (warp_in_grid() >= count) return;
  const vector_move move = pair(warp_in_grid());
  if (move.to.data != nullptr) tiled_copy{move.to, move.from, width}.run_all();
}

template <class Pair>
void move_vectors(const call_info& call, cuda_engine& engine, std::int64_t count,
                  std::int64_t width, const Pair& pair) {
  if (width == 0) return;
  engine.launch(call, move_kernel<Pair>, blocks_for_warps(count), block_threads, count, width,
                pair);
}

/// A block for each row.
template <class Params>
__global__ __launch_bounds__(row_threads, blocks_per_sm::row_kernel) void counting_kernel(
    const row_layout rows, const __grid_constant__ Params params, const offsets_checker offsets) {
  using scan = cub::BlockScan<int, row_threads>;
  __shared__ typename scan::TempStorage storage;
  offsets.check(rows);
  const row_span row = rows[blockIdx.x];
  std::int64_t earlier = 0;
  for (std::int64_t first = 0; first < row.length; first += row_threads) {
    const std::int64_t column = first + threadIdx.x;
    const bool counts = column < row.length && params.counts(row, column);
    int seen = 0;
    int total = 0;
    scan(storage).InclusiveSum(counts ? 1 : 0, seen, total);
    if (column < row.length) params.visit(row, column, counts, earlier + seen);
    earlier += total;
    __syncthreads();
  }
  if (threadIdx.x == 0) params.finish(row, earlier);
}

template <class Params>
void for_each_counted(const call_info& call, cuda_engine& engine, const row_layout& rows,
                      const Params& params) {
  engine.launch(call, counting_kernel<Params>, rows.count, row_threads, rows, params,
                offsets_checker(call, engine, rows));
}

template <class Engine>
__global__ void offsets_kernel(const row_layout rows, const offsets_checker offsets) {
  offsets.check(rows);
}

template <on_cuda Engine>
void require_offsets(const call_info& call, Engine& engine, const row_layout& rows) {
  if (rows.offsets == nullptr) return;
  engine.launch(call, offsets_kernel<Engine>, 1, row_threads, rows,
                offsets_checker(call, engine, rows));
}

template <class T>
T read_back(const call_info& call, cuda_engine& engine, const T* address) {
  T value = {};
  engine.stream.copy_and_wait(call, &value, address, sizeof value);
  return value;
}

}  // namespace lockstep::detail
