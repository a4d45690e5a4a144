// Simple loops that every executor offers, for the bookkeeping around the main kernels. Each takes
// a function object that runs on the CPU and the GPU.
//
//   for_each_index(call, engine, count, body)       body(i), in any order
//   require_each(call, engine, count, test)         test(i) gives a `check_result`. For the first
//                                                   bad one, Test::refuse(call, facts) throws; on a
//                                                   device it does so at the next synchronize
//   move_vectors(call, engine, count, width, pair)  pair(i) gives a `vector_move`
//   for_each_counted(call, engine, rows, params)    a running count along each row:
//       params.counts(row, column)                  whether this token counts
//       params.visit(row, column, counts, seen)     `seen` includes this token
//       params.finish(row, seen)
//   require_offsets(call, engine, rows)             checks cu_seqlens, if they are on a device
//   read_back(call, engine, address)                the value there; it waits for a device
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/element_run.hpp"

namespace lockstep::detail {

/// Where a bad value is, and the bound that it broke.
struct fault_details {
  std::int64_t row;
  std::int64_t column;
  std::int64_t value;
  std::int64_t bound;
};

/// The result of testing one item.
struct check_result {
  bool is_bad;
  fault_details facts;
};

/// One copy. If `to.data` is null it is skipped, and if `from.data` is null it writes zeros.
struct vector_move {
  element_run to;
  element_run from;

  LOCKSTEP_FORMULA static vector_move of_zeros(const element_run& to) noexcept {
    return {to, {nullptr, to.type}};
  }
  LOCKSTEP_FORMULA static vector_move none() noexcept { return of_zeros({nullptr, dtype::f32}); }
};

}  // namespace lockstep::detail
