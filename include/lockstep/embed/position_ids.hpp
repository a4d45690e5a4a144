#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct position_ids_args {
  mask_input<Space> mask;  ///< The attention mask.
  index_output<Space> positions;
  /// What masked places get. By default, the position of the last live token before them, else 0.
  std::optional<integer> pad_value = {};
};

namespace detail {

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
    positions.set_whole(row, column,
                        !live && pad_value >= 0 ? pad_value : greater<std::int64_t>(seen - 1, 0));
  }
  LOCKSTEP_FORMULA void finish(const row_span& /*row*/, std::int64_t /*seen*/) const noexcept {}
};

}  // namespace detail

/// Numbers each row's live tokens from 0, so that padding on either side moves no token.
///
///   mask (batch, seq) -> positions (batch, seq), int32 or int64
///
/// By default a masked place gets a position that is in range wherever the live ones are.
template <executor Exec>
void position_ids(Exec& exec, const position_ids_args<detail::space_of<Exec>>& args,
                  call_site site = call_site::here()) {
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
  for_each_counted(call, engine_of(exec), check.rows(),
                   positions_params{mask, positions, args.pad_value ? pad_value : -1});
  engine_of(exec).conclude(call);
}

}  // namespace lockstep
