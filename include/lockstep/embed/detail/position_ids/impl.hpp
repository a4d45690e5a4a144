// The definition of `position_ids`, with its formula.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/embed/position_ids.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/documents/cpu.hpp"

namespace lockstep {
namespace detail {

/// The body of the `for_each_counted` loop that writes the positions.
struct positions_params {
  token_array mask;
  token_array positions;
  std::int64_t pad_value;  ///< Negative for none.

  [[nodiscard]] LOCKSTEP_FORMULA bool counts(const row_span& row,
                                             std::int64_t column) const noexcept {
    return mask.is_live(row, column);
  }
  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t column, bool live,
                              std::int64_t seen) const noexcept {
    positions.set_integer(row, column,
                          !live && pad_value >= 0 ? pad_value : greater<std::int64_t>(seen - 1, 0));
  }
  LOCKSTEP_FORMULA void finish(const row_span& /*row*/, std::int64_t /*seen*/) const noexcept {}
};

/// The body of the `scan_documents` that writes the positions.
struct document_positions {
  token_array positions;
  std::int64_t pad_value;

  LOCKSTEP_FORMULA void visit(const row_span& row, std::int64_t column, std::int64_t count,
                              bool live, const document_run& seen) const noexcept {
    const std::int64_t first = live ? seen.live_in_last - count : pad_value;
    std::byte* const to = positions.at(row, column);
    positions.type == dtype::i64 ? write_run<std::int64_t>(to, count, first, live ? 1 : 0)
                                 : write_run<std::int32_t>(to, count, first, live ? 1 : 0);
  }

  template <class T>
  LOCKSTEP_FORMULA void write_run(std::byte* to, std::int64_t count, std::int64_t first,
                                  std::int64_t increment) const noexcept {
    const std::int64_t step = positions.token_step;
#if !defined(__CUDACC__)
#pragma GCC unroll 8
#endif
    for (; count > 0; --count, to += step, first += increment)
      *reinterpret_cast<T*>(to) = static_cast<T>(first);
  }

  LOCKSTEP_FORMULA void finish(const row_span& /*row*/,
                               const document_run& /*seen*/) const noexcept {}
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void position_ids(Exec& exec, const position_ids_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"position_ids", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array positions = check.take("positions", args.positions);
  const token_array mask = check.take("mask", args.mask);
  const std::int64_t pad_value = require_at_least(call, "pad_value", args.pad_value.value_or(0), 0);
  const std::int64_t largest = std::max(pad_value, check.rows().longest - 1);
  if (positions.type == dtype::i32 && largest > INT32_MAX) {
    call.refuse("positions", "int32", text("it must hold ", largest, ", so give int64"));
  }
  if (check.rows().tokens == 0) return;
  if (args.documents && mask.present) {
    scan_documents(call, engine_of(exec), check.rows(), mask,
                   document_positions{positions, pad_value});
  } else {
    for_each_counted(call, engine_of(exec), check.rows(),
                     positions_params{mask, positions, args.pad_value ? pad_value : -1});
  }
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
