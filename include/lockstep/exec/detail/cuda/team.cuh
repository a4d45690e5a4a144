// A block as a team (skeletons/team.hpp), and a block's histogram.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "lockstep/exec/detail/cuda/rows.cuh"
#include "lockstep/exec/detail/skeletons/team.hpp"

namespace lockstep::detail {

/// A block of `row_threads`.
struct block_team {
  static LOCKSTEP_DEVICE int rank() { return static_cast<int>(threadIdx.x); }
  static LOCKSTEP_DEVICE int size() { return row_threads; }
  static LOCKSTEP_DEVICE void sync() { __syncthreads(); }

  static LOCKSTEP_DEVICE running_sum scan(double own) {
    using scanner = cub::BlockScan<double, row_threads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ scanner::TempStorage storage;
    running_sum sum = {};
    scanner(storage).ExclusiveSum(own, sum.before, sum.total);
    sync();
    return sum;
  }

  static LOCKSTEP_DEVICE std::uint32_t greatest(std::uint32_t own) {
    return reduce_over_row(own, [](std::uint32_t a, std::uint32_t b) { return greater(a, b); });
  }

  template <class T>
  static LOCKSTEP_DEVICE T from(int source, const T& own) {
    __shared__ cub::Uninitialized<T> posted;
    if (rank() == source) posted.Alias() = own;
    sync();
    const T value = posted.Alias();
    sync();
    return value;
  }

  template <class T>
  static LOCKSTEP_DEVICE void add(T& word, T addend) {
    ::cuda::atomic_ref<T, ::cuda::thread_scope_block>(word).fetch_add(addend,
                                                                      ::cuda::memory_order_relaxed);
  }
};

/// Counts in shared memory, so that each bin costs a block only one global atomic.
template <int MostBins>
struct block_histogram {
  LOCKSTEP_DEVICE void clear(int bins) {
    for (auto at = static_cast<int>(threadIdx.x); at < bins; at += static_cast<int>(blockDim.x))
      counts[at] = 0;
    __syncthreads();
  }

  LOCKSTEP_DEVICE void count(int bin) { atomicAdd(counts + bin, 1U); }

  template <class T>
  LOCKSTEP_DEVICE void add_to(T* totals, int bins) const {
    __syncthreads();
    for (auto at = static_cast<int>(threadIdx.x); at < bins; at += static_cast<int>(blockDim.x)) {
      if (counts[at] != 0)
        device_atomic<T>(totals[at]).fetch_add(counts[at], ::cuda::memory_order_relaxed);
    }
  }

  unsigned counts[MostBins];
};

}  // namespace lockstep::detail
