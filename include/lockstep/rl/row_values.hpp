// From tokens to one value a row, and back. Each call is the other's gradient.
#pragma once

#include <cstdint>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct sum_tokens_args {
  token_input<Space> values;
  mask_input<Space> mask;
  row_output<Space> out;
  flag mean = false;  ///< Divide by the row's live tokens.
};

template <class Space = host>
struct spread_to_tokens_args {
  row_input<Space> values;
  mask_input<Space> mask;
  token_output<Space> out;
  flag mean = false;  ///< Divide by the row's live tokens.
};

namespace detail {

struct sum_formula : token_formula {
  static constexpr int sums = 1;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.add(0, token.read(0));
  }
};

struct clear_rows {
  token_array out;

  LOCKSTEP_FORMULA void operator()(std::int64_t row) const noexcept {
    out.set_real(whole_row(row), 0, 0);
  }
};

struct sum_tokens_program {
  using accumulator = no_accumulator;
  token_array out;
  bool mean;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    const double sum = row.map(sum_formula{}).sum[0];
    if (row.is_leader()) out.set_real(row.place(), 0, mean_of(sum, mean ? row.live() : 1));
  }
};

struct spread_program {
  using accumulator = no_accumulator;
  token_array values;
  bool mean;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row, accumulator& /*sums*/) const noexcept {
    const double value = values.real_at(row.place(), 0);
    row.map(constant_formula{{}, static_cast<float>(mean_of(value, mean ? row.live() : 1))});
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Each row's sum over its live tokens, such as a sequence's log-prob. A row with none gets 0.
///
///   values, mask (batch, seq) -> out (batch)
template <executor Exec>
void sum_tokens(Exec& exec, const sum_tokens_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"sum_tokens", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array values = check.take("values", args.values);
  const row_params params{check.rows(), check.take("mask", args.mask), {values}};
  const token_array out = check.take("out", args.out);
  for_each_index(call, engine_of(exec), params.rows.count, clear_rows{out});
  for_each_row(call, engine_of(exec), params, sum_tokens_program{out, args.mean});
  if (params.rows.tokens == 0) engine_of(exec).conclude(call);
}

/// Copies each row's value to its live tokens. Masked positions get 0.
///
///   values (batch), mask (batch, seq) -> out (batch, seq)
template <executor Exec>
void spread_to_tokens(Exec& exec, const spread_to_tokens_args<detail::space_of<Exec>>& args,
                      call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"spread_to_tokens", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array out = check.take("out", args.out);
  const row_params params{check.rows(), check.take("mask", args.mask), {}, {out}};
  for_each_row(call, engine_of(exec), params,
               spread_program{check.take("values", args.values), args.mean});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
