// Plain loops, as every executor offers them, for the bookkeeping around the kernels that matter.
// Each takes a portable function object.
//
//   for_each_index(call, engine, count, body)      body(i), in any order
//   require_each(call, engine, count, test)        test(i) gives a `finding`. For the first
//                                                  bad one, Test::refuse(call, facts) throws;
//                                                  on a device it does so later
//   move_vectors(call, engine, count, width, pair) pair(i) gives a `vector_move`
//   for_each_counted(call, engine, rows, job)      a running count along each row:
//       job.counts(row, column)                    whether this token counts
//       job.visit(row, column, counts, seen)       `seen` includes this token
//       job.finish(row, seen)
//   require_offsets(call, engine, rows)            judges packed rows' offsets, if the host has not
//   read_back(call, engine, address)               the value there; it waits for a device
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/skeletons/element_run.hpp"

namespace lockstep::detail {

struct fault_facts {
  std::int64_t row;
  std::int64_t column;
  std::int64_t value;
  std::int64_t bound;
};

struct finding {
  bool is_bad;
  fault_facts facts;
};

/// With no `to` nothing moves, and with no `from` zeros do.
struct vector_move {
  element_run to;
  element_run from;

  LOCKSTEP_FORMULA static vector_move of_zeros(const element_run& to) noexcept {
    return {to, {nullptr, to.type}};
  }
  LOCKSTEP_FORMULA static vector_move none() noexcept { return of_zeros({nullptr, dtype::f32}); }
};

}  // namespace lockstep::detail
