// The CPU kernels of `remove_padding` and `restore_padding`. They copy consecutive live tokens
// together.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/mask.hpp"
#include "lockstep/pack/detail/padding/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Calls `visit(row, its live span, the span's bits)`.
template <class Visit>
void for_each_span(const call_info& call, cpu_engine& engine, const row_layout& rows,
                   const token_array& mask, const Visit& visit) {
  workspace_scope scope(call, engine.workspace);
  auto* const bits = scope.take<std::uint64_t>(rows.longest / 64 + 2);
  const row_params params{rows, mask};
  for (std::int64_t index = 0; index < rows.count; ++index) {
    const row_span row = rows[index];
    visit(row, read_mask(engine.level(), params, row, bits), bits);
  }
}

LOCKSTEP_LAZY
void measure_rows(const call_info& call, cpu_engine& engine, const row_layout& rows,
                  const length_params& params) {
  for_each_span(call, engine, rows, params.mask,
                [&](const row_span& row, const live_span& span, const std::uint64_t*) {
                  params.finish(row, span.live);
                });
}

/// An operand's tokens from `data` on. They are one strided run of elements, or one for each token.
struct token_range {
  std::byte* data;
  const token_array& array;

  [[nodiscard]] bool is_one_run() const noexcept {
    return array.inner == 1 ||
           (array.inner_stride == 1 && array.token_step == array.inner * size_of(array.type));
  }
  [[nodiscard]] element_run whole() const noexcept {
    return {data, array.type, array.inner == 1 ? array.token_step / size_of(array.type) : 1};
  }
  [[nodiscard]] element_run token(std::int64_t at) const noexcept {
    return {data + at * array.token_step, array.type, array.inner_stride};
  }
};

LOCKSTEP_LAZY
void copy_tokens(const call_info& call, cpu_engine& engine, const row_layout& rows,
                 const padding_params& params) {
  const simd_level level = engine.level();
  const std::int64_t width = params.padded.inner;
  std::uint64_t pad_bits[] = {params.pad_bits, 0};
  const auto pad = [&](const row_span& row, std::int64_t begin, std::int64_t end) {
    if (params.way == direction::to_flat || begin == end) return;
    const auto fill = [&](element_run to, std::int64_t count) {
      pad_bits[0] == 0
          ? zero_run(level, to, count)
          : copy_run(level, to, {reinterpret_cast<std::byte*>(pad_bits), to.type, 0}, count);
    };
    const token_range to{params.padded.at(row, begin), params.padded};
    if (to.is_one_run()) return fill(to.whole(), (end - begin) * width);
    for (std::int64_t at = 0; at < end - begin; ++at) fill(to.token(at), width);
  };
  const auto move = [&](const token_range& to, const token_range& from, std::int64_t count) {
    if (to.is_one_run() && from.is_one_run())
      return copy_run(level, to.whole(), from.whole(), count * width);
    for (std::int64_t at = 0; at < count; ++at)
      copy_run(level, to.token(at), from.token(at), width);
  };
  for_each_span(
      call, engine, rows, params.mask,
      [&](const row_span& row, live_span span, const std::uint64_t* bits) {
        const row_span own = params.packed_rows[row.index];
        if (!params.mask.present)
          span = {params.pads_left ? row.length - own.length : 0, own.length, own.length};
        const auto is_live = [&](std::int64_t at) { return (bits[at >> 6] >> (at & 63) & 1) != 0; };
        pad(row, 0, span.first);
        for (std::int64_t at = 0, moved = 0; at < span.length;) {
          std::int64_t end = span.live == span.length ? span.length : at + 1;
          while (end < span.length && is_live(end) == is_live(at)) ++end;
          if (is_live(at)) {
            const token_range padded{params.padded.at(row, span.first + at), params.padded};
            const token_range packed{params.packed.at(own, moved), params.packed};
            params.way == direction::to_flat ? move(packed, padded, end - at)
                                             : move(padded, packed, end - at);
            moved += end - at;
          } else {
            pad(row, span.first + at, span.first + end);
          }
          at = end;
        }
        pad(row, span.first + span.length, row.length);
      });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
