// The loops of skeletons/loops.hpp on the CPU.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/skeletons/loops.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

template <class Body>
void for_each_index(const call_info& /*call*/, cpu_engine& /*engine*/, std::int64_t count,
                    const Body& body) noexcept {
  for (std::int64_t at = 0; at < count; ++at) body(at);
}

template <class Test>
void require_each(const call_info& call, cpu_engine& /*engine*/, std::int64_t count,
                  const Test& test) {
  for (std::int64_t at = 0; at < count; ++at) {
    if (const check_result found = test(at); found.is_bad) Test::refuse(call, found.facts);
  }
}

template <class Pair>
void move_vectors(const call_info& /*call*/, cpu_engine& engine, std::int64_t count,
                  std::int64_t width, const Pair& pair) {
  if (width == 0) return;
  const int workers =
      engine.workers_for(count, 0.3 * static_cast<double>(count) * static_cast<double>(width));
  engine.parallel_for(count, workers, [&](std::int64_t begin, std::int64_t end, int) {
    for (std::int64_t at = begin; at < end; ++at) {
      const vector_move move = pair(at);
      if (move.to.data == nullptr) continue;
      move.from.data == nullptr ? zero_run(engine.level(), move.to, width)
                                : copy_run(engine.level(), move.to, move.from, width);
    }
  });
}

template <class Params>
void for_each_counted(const call_info& /*call*/, cpu_engine& /*engine*/, const row_layout& rows,
                      const Params& params) noexcept {
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    std::int64_t seen = 0;
    for (std::int64_t column = 0; column < row.length; ++column) {
      const bool counts = params.counts(row, column);
      params.visit(row, column, counts, seen += counts ? 1 : 0);
    }
    params.finish(row, seen);
  }
}

/// `row_checker` has already checked offsets that are in host memory.
inline void require_offsets(const call_info& /*call*/, cpu_engine& /*engine*/,
                            const row_layout& /*rows*/) noexcept {}

template <class T>
T read_back(const call_info& /*call*/, cpu_engine& /*engine*/, const T* address) noexcept {
  return *address;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
