// The response mask on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/mask.hpp"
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

inline std::int64_t first_end(const response_params& params, const row_span& row) noexcept {
  const dtype type = params.tokens.type;
  return type == dtype::i64   ? first_end<std::int64_t>(params, row)
         : type == dtype::i32 ? first_end<std::int32_t>(params, row)
         : type == dtype::u16 ? first_end<std::uint16_t>(params, row)
                              : first_end<std::uint32_t>(params, row);
}

/// Fills runs of a mask of any type.
LOCKSTEP_LAZY
class mask_writer {
 public:
  mask_writer(simd_level level, const token_array& mask, std::int64_t longest) noexcept
      : level_(level),
        mask_(mask),
        size_(size_of(mask.type)),
        stride_(mask.token_step / size_),
        ones_count_(std::min(std::int64_t{sizeof ones_} / size_, longest)) {
    for (std::int64_t at = 0; at < ones_count_; ++at)
      write_integer(ones_ + at * size_, mask.type, 1);
  }

  void fill(const row_span& row, std::int64_t begin, std::int64_t end, bool live) noexcept {
    const auto from = [&](std::int64_t column) {
      return element_run{mask_.at(row, column), mask_.type, stride_};
    };
    if (!live && begin < end) zero_run(level_, from(begin), end - begin);
    for (std::int64_t at = begin; live && at < end; at += ones_count_)
      copy_run(level_, from(at), {ones_, mask_.type}, std::min(ones_count_, end - at));
  }

 private:
  alignas(std::int64_t) std::byte ones_[512];
  simd_level level_;
  const token_array& mask_;
  std::int64_t size_;
  std::int64_t stride_;
  std::int64_t ones_count_;
};

/// Stops reading at a row's first end token, and fills the mask as a run of ones and one of zeros.
LOCKSTEP_LAZY
void mark_responses(const call_info& /*call*/, cpu_engine& engine, const row_layout& rows,
                    const response_params& params) noexcept {
  mask_writer<> mask(engine.level(), params.mask, rows.longest);
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    const std::int64_t end = first_end(params, row);
    const std::int64_t length = std::min(end + 1, row.length);
    mask.fill(row, 0, length, true);
    mask.fill(row, length, row.length, false);
    params.lengths.set_integer(whole_row(index), 0, length);
    params.ended.set_integer(whole_row(index), 0, end < row.length ? 1 : 0);
  }
}

/// One row of a mask, as `read_mask` gives it.
struct mask_bits {
  const std::uint64_t* words;
  live_span span;

  [[nodiscard]] std::int64_t end() const noexcept { return span.first + span.length; }

  /// The first column from `column` on that is `live`, or is not. With none it is INT64_MAX.
  [[nodiscard]] std::int64_t next(std::int64_t column, bool live) const noexcept {
    if (!live && column < span.first) return column;
    if (!live && span.live == span.length) return std::max(column, end());
    for (std::int64_t at = std::max<std::int64_t>(column - span.first, 0); at < span.length;
         at = (at | 63) + 1) {
      const std::uint64_t found = (live ? words[at / 64] : ~words[at / 64]) >> at % 64;
      if (found != 0) return span.first + at + std::countr_zero(found);
    }
    return live ? INT64_MAX : std::max(column, end());
  }
};

/// Reads both masks into bits, and writes each turn as a run of ones.
LOCKSTEP_LAZY
void mark_turns(const call_info& call, cpu_engine& engine, const row_layout& rows,
                const response_params& params) {
  workspace_scope scope(call, engine.workspace);
  const std::int64_t word_count = rows.longest / 64 + 2;
  auto* const words = scope.take<std::uint64_t>(2 * word_count);
  const row_params masks[] = {{rows, params.generated}, {rows, params.attention}};
  mask_writer<> mask(engine.level(), params.mask, rows.longest);
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    const auto read = [&](int which) {
      std::uint64_t* const own = words + which * word_count;
      return mask_bits{own, read_mask(engine.level(), masks[which], row, own)};
    };
    const mask_bits generated = read(0);
    const mask_bits attended = read(1);
    // A turn is written once the next is found, since the last one's tokens must still be read.
    std::int64_t begin = 0;
    last_turn turn{.attended = params.attention.present ? attended.end() : 0};
    for (std::int64_t at = generated.next(0, true); at < row.length;
         at = generated.next(at, true)) {
      if (const std::int64_t seen = attended.next(at, true); seen != at) {
        at = seen;
        continue;
      }
      mask.fill(row, begin, turn.end, true);
      mask.fill(row, turn.end, at, false);
      begin = at;
      at = turn.end = std::min(generated.next(at, false), attended.next(at, false));
    }
    turn.end_token = begin + first_end(params, {index, row.start + begin, turn.end - begin});
    mask.fill(row, begin, turn.kept(), true);
    mask.fill(row, turn.kept(), row.length, false);
    params.finish(row, turn);
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
