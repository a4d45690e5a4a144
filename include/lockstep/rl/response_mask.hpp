#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/core/arguments.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct response_mask_args {
  index_input<Space> tokens;                            ///< The responses, without their prompts.
  required_argument<integer_list, integer> end_tokens;  ///< 1 to 16 of them.
  mask_output<Space> mask;                              ///< It may be `tokens`.
  optional_operand<row_index_output<Space>> lengths = {};
  optional_operand<row_mask_output<Space>> ended = {};  ///< 1 for a row that has an end token.
};

namespace detail {

struct response_params {
  static constexpr int most_ends = 16;

  token_array tokens;
  token_array mask;
  token_array lengths;
  token_array ended;
  fixed_array<std::int64_t, most_ends> ends = {};
  int end_count = 0;

  [[nodiscard]] LOCKSTEP_FORMULA bool is_end(std::int64_t token) const noexcept {
    for (int at = 0; at < end_count; ++at) {
      if (token == ends[at]) return true;
    }
    return false;
  }

  // For `for_each_counted`.
  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& row,
                                             std::int64_t column) const noexcept {
    return is_end(tokens.index_at(row, column));
  }
  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t column, bool is_an_end,
                              std::int64_t seen) const noexcept {
    mask.set_whole(row, column, seen == (is_an_end ? 1 : 0) ? 1 : 0);
    if (is_an_end && seen == 1) lengths.set_whole(whole_row(row.index), 0, column + 1);
  }
  LOCKSTEP_FORMULA void finish(const row_span& row, std::int64_t seen) const noexcept {
    if (seen == 0) lengths.set_whole(whole_row(row.index), 0, row.length);
    ended.set_whole(whole_row(row.index), 0, seen > 0 ? 1 : 0);
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Engine>
void mark_responses(const call_info& call, Engine& engine, const row_layout& rows,
                    const response_params& params) {
  for_each_counted(call, engine, rows, params);
  engine.conclude(call);
}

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

/// The CPU stops reading at a row's end, and fills the mask in two runs.
LOCKSTEP_LAZY
void mark_responses(const call_info& /*call*/, cpu_engine& engine, const row_layout& rows,
                    const response_params& params) noexcept {
  const std::int64_t size = size_of(params.mask.type);
  alignas(std::int64_t) std::byte ones[512];
  const std::int64_t ones_count = std::min(std::int64_t{sizeof ones} / size, rows.longest);
  for (std::int64_t at = 0; at < ones_count; ++at)
    write_whole(ones + at * size, params.mask.type, 1);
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
    params.lengths.set_whole(whole_row(index), 0, length);
    params.ended.set_whole(whole_row(index), 0, end < row.length ? 1 : 0);
  }
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// 1 up to and including each row's first end token, and 0 after it. So the end token is kept even
/// where it also pads.
///
///   tokens (batch, seq) -> mask (batch, seq), lengths, ended (batch)
template <executor Exec>
void response_mask(Exec& exec, const response_mask_args<detail::space_of<Exec>>& args,
                   call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"response_mask", site};
  if (args.end_tokens.empty() || args.end_tokens.size() > response_params::most_ends) {
    call.refuse("end_tokens", text("a list of ", args.end_tokens.size()),
                text("give 1 to ", response_params::most_ends));
  }
  row_checker check(call, engine_of(exec).probe());
  response_params params{check.take("tokens", args.tokens), check.take("mask", args.mask),
                         check.take("lengths", args.lengths), check.take("ended", args.ended)};
  for (const std::int64_t token : args.end_tokens) params.ends[params.end_count++] = token;
  mark_responses(call, engine_of(exec), check.rows(), params);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
