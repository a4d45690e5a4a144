// Bounds checks on indices: what the CPU and the GPU share, and the check in host memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "lockstep/embed/detail/indices/types.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/tensor/detail/rows.hpp"

namespace lockstep::detail {

/// An optional index that kernels can use. It is empty at a masked or ignored position.
struct live_index {
  bool is_live = false;
  std::int64_t value = 0;

  LOCKSTEP_FORMULA explicit operator bool() const noexcept { return is_live; }

  [[nodiscard]] LOCKSTEP_FORMULA bool is_outside(std::int64_t bound) const noexcept {
    return is_live && (value < 0 || value >= bound);
  }
};

/// The indices of a call, with the mask and the ignored index that exclude some of them.
struct live_indices {
  row_layout rows;
  token_array indices;
  token_array mask = {};
  live_index ignored = {};

  /// Not live, and 0, at a masked position or where the index is the ignored one.
  [[nodiscard]] LOCKSTEP_FORMULA live_index at(const row_span& row,
                                               std::int64_t column) const noexcept {
    if (!mask.is_live(row, column)) return {};
    const std::int64_t index = indices.index_at(row, column);
    if (ignored && index == ignored.value) return {};
    return {true, index};
  }

  /// The index of the `number`-th of all tokens. One outside [0, bound) is not live either.
  [[nodiscard]] LOCKSTEP_FORMULA live_index within(std::int64_t number,
                                                   std::int64_t bound) const noexcept {
    const token_address token = rows.address_of(number);
    const live_index index = at(token.row, token.column);
    return index.is_outside(bound) ? live_index{} : index;
  }
};

/// One index that is out of range.
struct bad_index {
  std::int64_t row;
  std::int64_t column;
  std::int64_t value;
  std::int64_t bound;
};

LOCKSTEP_LAZY
[[noreturn]] LOCKSTEP_COLD void throw_index_error(index_error made, std::string_view table,
                                                  const bad_index& bad) {
  made.table = table;
  made.row = bad.row;
  made.column = bad.column;
  made.value = bad.value;
  made.bound = bad.bound;
  throw std::move(made);
}

/// The first live index outside [0, bound), row by row.
LOCKSTEP_LAZY
std::optional<bad_index> find_bad_index(const live_indices& all, std::int64_t bound) noexcept {
  for (std::int64_t at = 0; at < all.rows.count && all.rows.tokens > 0; ++at) {
    const row_span row = all.rows[at];
    for (std::int64_t column = 0; column < row.length; ++column) {
      const live_index unmasked{true, all.indices.index_at(row, column)};
      if (unmasked.is_outside(bound) && all.at(row, column)) {
        return bad_index{at, column, unmasked.value, bound};
      }
    }
  }
  return std::nullopt;
}

LOCKSTEP_LAZY
[[noreturn]] LOCKSTEP_COLD void refuse_bad_index(const call_info& call, std::string_view argument,
                                                 std::string_view table, const bad_index& bad) {
  const char* remedy = "enlarge the table, shorten the sequences, or mask that position out";
  if (argument == "tokens") remedy = "use the model's own tokenizer, or mask that position out";
  if (bad.value < 0) remedy = "mask that position out, or give it an index of 0 or more";
  throw_index_error(call.make<index_error>(text(argument, " holds ", bad.value, " at batch row ",
                                                bad.row, ", column ", bad.column, ", but '", table,
                                                "' has ", bad.bound, " entries; ", remedy)),
                    table, bad);
}

/// Throws `index_error` for the first live index outside the limit. The indices are in host memory.
LOCKSTEP_LAZY
void require_in_range(const call_info& call, const live_indices& all, const index_limit& limit) {
  if (limit.already_checked) return;
  if (const auto bad = find_bad_index(all, limit.bound)) {
    refuse_bad_index(call, limit.argument, limit.table, *bad);
  }
}

/// `require_in_range` for any engine. On a device the error comes later, so the kernels that follow
/// must skip indices that are out of range.
template <on_cpu Engine>
void check_indices(const call_info& call, Engine& /*engine*/, const live_indices& all,
                   const index_limit& limit) {
  require_in_range(call, all, limit);
}

}  // namespace lockstep::detail
