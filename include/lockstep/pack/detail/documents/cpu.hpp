// `scan_documents` (formula.hpp) on the CPU, which visits equal neighbours together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/pack/detail/documents/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// How many of the next `most` elements, from `first` on, have the bytes of the first.
inline std::int64_t count_equal(const std::byte* first, std::int64_t step, std::int64_t size,
                                std::int64_t most) noexcept {
  const auto equals_next = [&](std::int64_t at, std::int64_t count) {
    return std::memcmp(first + at * step, first + (at + 1) * step, to_size(count * size)) == 0;
  };
  std::int64_t last = 0;
  // A dense stretch is constant if it equals itself shifted by one.
  for (const std::int64_t stretch : {64, 8}) {
    while (step == size && last + stretch < most && equals_next(last, stretch)) last += stretch;
  }
  while (last + 1 < most && equals_next(last, 1)) ++last;
  return last + 1;
}

template <class Body>
void scan_documents(const call_info& /*call*/, cpu_engine& /*engine*/, const row_layout& rows,
                    const token_array& mask, const Body& body) noexcept {
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    document_run seen{};
    for (std::int64_t column = 0; column < row.length;) {
      const std::int64_t number = document_number(mask, row, column);
      const std::int64_t count = count_equal(mask.at(row, column), mask.token_step,
                                             size_of(mask.type), row.length - column);
      seen = seen.then(document_run::of(number, count));
      body.visit(row, column, count, number != 0, seen);
      column += count;
    }
    body.finish(row, seen);
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
