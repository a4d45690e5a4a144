// Row programs (skeletons/rows.hpp) on CUDA: one block for each row.
#pragma once

#include <cstdint>
#include <cub/block/block_reduce.cuh>

#include "lockstep/exec/detail/cuda/row_layout.cuh"
#include "lockstep/exec/detail/skeletons/rows.hpp"

namespace lockstep::detail {

/// The threads of a row's block. It fixes the order of a row's sums, and so their bits.
inline constexpr int row_threads = 256;

/// Every thread of a row's block gets the result, combined in one fixed order.
template <class T, class Combine>
LOCKSTEP_DEVICE T reduce_over_row(const T& own, const Combine& combine) {
  using reducer = cub::BlockReduce<T, row_threads>;
  __shared__ typename reducer::TempStorage storage;
  __shared__ cub::Uninitialized<T> result;
  const T all = reducer(storage).Reduce(own, combine);
  if (threadIdx.x == 0) result.Alias() = all;
  __syncthreads();
  return result.Alias();
}

/// The members of a token that add to its thread's totals.
template <class Formula>
struct cuda_reducing_token {
  using lanes = one_lane::lane;

  LOCKSTEP_DEVICE void add(int slot, lanes x) const { totals.sum[slot] += x.value; }
  LOCKSTEP_DEVICE void count(int slot, one_lane::lane_mask condition) const {
    totals.count[slot] += condition.value ? 1 : 0;
  }
  LOCKSTEP_DEVICE void flag(one_lane::lane_mask condition) const {
    if (condition.value)
      totals.flagged = {totals.flagged.count + 1, lesser(totals.flagged.first, at)};
  }

  /// Ignores NaN.
  LOCKSTEP_DEVICE void range(int slot, lanes x) const {
    totals.low[slot] = lesser(totals.low[slot], x.value);
    totals.high[slot] = greater(totals.high[slot], x.value);
  }

  row_totals<Formula>& totals;
  std::int64_t at;  ///< From the span's start.
};

/// One live token.
template <class Formula>
struct cuda_token : cuda_reducing_token<Formula> {
  [[nodiscard]] LOCKSTEP_DEVICE one_lane::lane read(int slot) const {
    return params.inputs[slot].real_at(row, column);
  }

  LOCKSTEP_DEVICE void write(int slot, one_lane::lane x) const {
    if (params.outputs[slot].present)
      *params.outputs[slot].template at<float>(row, column) = x.value;
  }

  const row_params& params;
  const row_span& row;
  std::int64_t column;
};

struct merge_totals {
  template <class Formula>
  LOCKSTEP_DEVICE row_totals<Formula> operator()(const row_totals<Formula>& a,
                                                 const row_totals<Formula>& b) const {
    row_totals<Formula> both;
#pragma unroll
    for (int i = 0; i < Formula::sums; ++i) both.sum[i] = a.sum[i] + b.sum[i];
#pragma unroll
    for (int i = 0; i < Formula::counts; ++i) both.count[i] = a.count[i] + b.count[i];
#pragma unroll
    for (int i = 0; i < Formula::ranges; ++i) {
      both.low[i] = lesser(a.low[i], b.low[i]);
      both.high[i] = greater(a.high[i], b.high[i]);
    }
    if constexpr (Formula::flags) {
      both.flagged = {a.flagged.count + b.flagged.count, lesser(a.flagged.first, b.flagged.first)};
    }
    return both;
  }
};

/// The totals of a block whose threads each call `visit(their own totals)`.
template <class Formula, class Visit>
LOCKSTEP_DEVICE row_totals<Formula> totals_over_row(const Visit& visit) {
  __syncthreads();  // Other threads may still be reading an input that this map overwrites.
  row_totals<Formula> own;
#pragma unroll
  for (int i = 0; i < Formula::ranges; ++i) {
    own.low[i] = static_cast<float>(infinity);
    own.high[i] = static_cast<float>(-infinity);
  }
  visit(own);
  if constexpr (Formula::sums > 0 || Formula::counts > 0 || Formula::ranges > 0 || Formula::flags) {
    return reduce_over_row(own, merge_totals{});
  } else {
    return own;
  }
}

class cuda_row {
 public:
  /// Finds the live span, and gives the masked outputs their zeros.
  LOCKSTEP_DEVICE cuda_row(const row_params& params, std::int64_t index)
      : params_(params), place_(params.pieces.piece_of(params.rows[index])) {
    struct extent {
      std::int64_t first;
      std::int64_t end;
      std::int64_t live;
    };
    extent own{place_.length, 0, 0};
    for (std::int64_t column = threadIdx.x; column < place_.length; column += row_threads) {
      if (params.mask.is_live(place_, column)) {
        own = {lesser(own.first, column), column + 1, own.live + 1};
        continue;
      }
#pragma unroll
      for (int slot = 0; slot < row_params::max_outputs; ++slot) {
        if (params.outputs[slot].present) *params.outputs[slot].at<float>(place_, column) = 0;
      }
    }
    const extent all = reduce_over_row(own, [](const extent& a, const extent& b) {
      return extent{lesser(a.first, b.first), greater(a.end, b.end), a.live + b.live};
    });
    span_ = {all.first, all.end - all.first, all.live};
  }

  [[nodiscard]] LOCKSTEP_DEVICE const row_span& place() const { return place_; }
  [[nodiscard]] LOCKSTEP_DEVICE const live_span& span() const { return span_; }
  [[nodiscard]] LOCKSTEP_DEVICE std::int64_t live() const { return span_.live; }
  [[nodiscard]] LOCKSTEP_DEVICE const row_pieces& pieces() const { return params_.pieces; }
  [[nodiscard]] static LOCKSTEP_DEVICE bool is_leader() { return threadIdx.x == 0; }
  [[nodiscard]] LOCKSTEP_DEVICE float input(int slot, std::int64_t at) const {
    return params_.inputs[slot].real_at(place_, span_.first + at);
  }

  template <class Formula>
  LOCKSTEP_DEVICE row_totals<Formula> map(const Formula& formula) const {
    return totals_over_row<Formula>([&](row_totals<Formula>& own) {
#pragma unroll 1
      for (std::int64_t at = threadIdx.x; at < span_.length; at += row_threads) {
        if (is_live(at)) formula(token(at, own));
      }
    });
  }

  LOCKSTEP_DEVICE void add_to_output(int slot, std::int64_t column, float addend) const {
    __syncthreads();
    if (is_leader()) *params_.outputs[slot].at<float>(place_, column) += addend;
  }

  // For programs that do more than map, such as scans. Both count from the span's start.
  [[nodiscard]] LOCKSTEP_DEVICE bool is_live(std::int64_t at) const {
    return span_.live == span_.length || params_.mask.is_live(place_, span_.first + at);
  }
  template <class Formula>
  [[nodiscard]] LOCKSTEP_DEVICE cuda_token<Formula> token(std::int64_t at,
                                                          row_totals<Formula>& totals) const {
    return {{totals, at}, params_, place_, span_.first + at};
  }

 private:
  const row_params& params_;
  row_span place_;
  live_span span_;
};

/// A block's zeroed copy of an accumulator. Shared memory cannot hold a type with initialisers.
template <class Accumulator>
struct shared_accumulator {
  static_assert(sizeof(Accumulator) <= most_accumulator_bytes);
  std::int64_t words[sizeof(Accumulator) / 8];

  LOCKSTEP_DEVICE void fill_from(const std::int64_t* source) {
    for (unsigned at = threadIdx.x; at < sizeof(Accumulator) / 8; at += blockDim.x) {
      words[at] = source == nullptr ? 0 : source[at];
    }
    __syncthreads();
  }
  LOCKSTEP_DEVICE Accumulator& get() { return *reinterpret_cast<Accumulator*>(words); }
};

template <class Program>
__global__ __launch_bounds__(row_threads, blocks_per_sm::row_kernel) void row_kernel(
    const __grid_constant__ row_params params, const __grid_constant__ Program program,
    const accumulator_target target, const offsets_checker offsets) {
  __shared__ shared_accumulator<typename Program::accumulator> block_sums;
  offsets.check(params.rows);
  cuda_row row(params, blockIdx.x);
  if (row.live() == 0) return;
  block_sums.fill_from(nullptr);
  program(row, block_sums.get());
  __syncthreads();
  merge_by_block(target, block_sums.words, sizeof(Program::accumulator::sums));
}

/// Runs `program` on every row that has a live token, and adds what it accumulates to `target`.
template <class Program>
void for_each_row(const call_info& call, cuda_engine& engine, const row_params& params,
                  const Program& program, accumulator_target target = {}) {
  if (params.rows.tokens == 0) return;
  engine.launch(call, row_kernel<Program>, params.rows.count, row_threads, params, program, target,
                offsets_checker(call, engine, params.rows));
  engine.conclude(call);
}

template <class Accumulator, class Compute, class Result>
__global__ void derive_kernel(const std::int64_t* words, const Compute compute, Result* result) {
  __shared__ shared_accumulator<Accumulator> copy;
  copy.fill_from(words);
  if (threadIdx.x == 0) *result = compute(copy.get());
}

/// Writes `compute(accumulator)` to `result`, both in the engine's memory. `compute` gets a copy.
template <class Accumulator, class Compute, class Result>
void derive_into(const call_info& call, cuda_engine& engine, const void* accumulator,
                 const Compute& compute, Result* result) {
  engine.launch(call, derive_kernel<Accumulator, Compute, Result>, 1, row_threads,
                static_cast<const std::int64_t*>(accumulator), compute, result);
}

}  // namespace lockstep::detail
