// The response mask on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/rl/detail/response_mask/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The column of a row's first end token, or its length.
template <class Index>
std::int64_t first_end(const response_params& params, const row_span& row) noexcept {
  std::int64_t found = row.length;
  const std::byte* const tokens = params.tokens.at(row, 0);
  for (int at = 0; at < params.end_count; ++at) {
    const std::int64_t end = params.ends[at];
    std::int64_t column = 0;
    while (column < found &&
           *reinterpret_cast<const Index*>(tokens + column * params.tokens.token_step) != end)
      ++column;
    found = column;
  }
  return found;
}

/// Stops reading at a row's first end token, and fills the mask as a run of ones and one of zeros.
LOCKSTEP_LAZY
void mark_responses(const call_info& /*call*/, cpu_engine& engine, const row_layout& rows,
                    const response_params& params) noexcept {
  const std::int64_t size = size_of(params.mask.type);
  alignas(std::int64_t) std::byte ones[512];
  const std::int64_t ones_count = std::min(std::int64_t{sizeof ones} / size, rows.longest);
  for (std::int64_t at = 0; at < ones_count; ++at)
    write_integer(ones + at * size, params.mask.type, 1);
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    const std::int64_t end = params.tokens.type == dtype::i64
                                 ? first_end<std::int64_t>(params, row)
                                 : first_end<std::int32_t>(params, row);
    const std::int64_t length = std::min(end + 1, row.length);
    const auto mask_from = [&](std::int64_t column) {
      return element_run{params.mask.at(row, column), params.mask.type,
                         params.mask.token_step / size};
    };
    for (std::int64_t at = 0; at < length; at += ones_count) {
      copy_run(engine.level(), mask_from(at), {ones, params.mask.type},
               std::min(ones_count, length - at));
    }
    if (length < row.length) zero_run(engine.level(), mask_from(length), row.length - length);
    params.lengths.set_integer(whole_row(index), 0, length);
    params.ended.set_integer(whole_row(index), 0, end < row.length ? 1 : 0);
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
