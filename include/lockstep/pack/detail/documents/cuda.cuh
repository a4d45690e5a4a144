// `scan_documents` (formula.hpp) on CUDA: a block for each row.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/pack/detail/documents/formula.hpp"

namespace lockstep::detail {

template <class Body>
__global__ __launch_bounds__(row_threads, blocks_per_sm::row_kernel) void documents_kernel(
    const row_layout rows, const token_array mask, const __grid_constant__ Body body,
    const offsets_checker offsets) {
  using scan = cub::BlockScan<document_run, row_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename scan::TempStorage storage;
  offsets.check(rows);
  const row_span row = rows[blockIdx.x];
  const auto join = [](const document_run& a, const document_run& b) { return a.then(b); };
  document_run earlier{};
  for (std::int64_t first = 0; first < row.length; first += row_threads) {
    const std::int64_t column = first + threadIdx.x;
    const std::int64_t number = column < row.length ? document_number(mask, row, column) : 0;
    document_run seen{};
    document_run all{};
    scan(storage).InclusiveScan(document_run::of(number, 1), seen, join, all);
    if (column < row.length) body.visit(row, column, 1, number != 0, earlier.then(seen));
    earlier = earlier.then(all);
    __syncthreads();
  }
  if (threadIdx.x == 0) body.finish(row, earlier);
}

template <class Body>
void scan_documents(const call_info& call, cuda_engine& engine, const row_layout& rows,
                    const token_array& mask, const Body& body) {
  engine.launch(call, documents_kernel<Body>, rows.count, row_threads, rows, mask, body,
                offsets_checker(call, engine, rows));
}

}  // namespace lockstep::detail
