// Rows of different lengths, stored end to end with their offsets (cu_seqlens).
#pragma once

#include <optional>

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// Rows of different lengths that lie end to end. Make one with `packed`.
template <class Values>
struct packed_rows {
  Values values;        ///< Axes (token), (token, vocab) or (token, feature).
  any_view cu_seqlens;  ///< Row r is the tokens from `cu_seqlens[r]` to before `cu_seqlens[r + 1]`.
};

/// A per-token operand of which even the form is a run-time value, as in a language binding:
/// padded, packed, or absent. Absent is `no_mask` for a mask, and is refused for any other required
/// field.
struct any_rows {
  any_view values = {};
  std::optional<any_view> cu_seqlens = {};  ///< Given for packed rows.
  bool present = true;
};

/// Pairs per-token values with their rows' offsets, with no copy. `cu_seqlens` has one axis of
/// int32 or int64 that starts at 0, never falls, and ends at the number of tokens; the call that
/// takes the rows checks this.
template <class Values>
[[nodiscard]] auto packed(Values&& values, const any_view& cu_seqlens) noexcept {
  if constexpr (detail::lends_view<Values>) {
    detail::require_not_temporary<Values>();
    return packed_rows<detail::lent_view<Values>>{values.view(), cu_seqlens};
  } else {
    return packed_rows<any_view>{values, cu_seqlens};
  }
}

}  // namespace lockstep
