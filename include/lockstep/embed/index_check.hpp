// The one place where indices are compared with a bound.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/tensor/rows.hpp"

namespace lockstep::detail {

/// The indices of a call, and which of them count.
struct live_indices {
  row_layout rows;
  token_array indices;
  token_array mask = {};
  std::optional<std::int64_t> ignored = {};

  /// Nothing at a masked position, or where the index is the ignored one.
  [[nodiscard]] std::optional<std::int64_t> at(const row_span& row,
                                               std::int64_t column) const noexcept {
    if (!mask.is_live(row, column)) return std::nullopt;
    const std::int64_t index = indices.index_at(row, column);
    if (index == ignored) return std::nullopt;
    return index;
  }
};

/// One index that is out of range.
struct stray_index {
  std::int64_t row;
  std::int64_t column;
  std::int64_t value;
  std::int64_t bound;
};

[[noreturn]] LOCKSTEP_COLD void throw_index_error(index_error made, std::string_view table,
                                                  const stray_index& stray) {
  made.table = table;
  made.row = stray.row;
  made.column = stray.column;
  made.value = stray.value;
  made.bound = stray.bound;
  throw std::move(made);
}

/// The first live index outside [0, bound), row by row.
inline std::optional<stray_index> find_stray_index(const live_indices& all,
                                                   std::int64_t bound) noexcept {
  for (std::int64_t at = 0; at < all.rows.count && all.rows.tokens > 0; ++at) {
    const row_span row = all.rows[at];
    for (std::int64_t column = 0; column < row.length; ++column) {
      const std::int64_t value = all.indices.index_at(row, column);
      if ((value < 0 || value >= bound) && all.at(row, column)) {
        return stray_index{at, column, value, bound};
      }
    }
  }
  return std::nullopt;
}

inline void require_in_range(const context& call, const char* argument, const live_indices& all,
                             std::string_view table, std::int64_t bound) {
  const auto stray = find_stray_index(all, bound);
  if (!stray) return;
  throw_index_error(
      call.make<index_error>(
          text(argument, " holds ", stray->value, " at batch row ", stray->row, ", column ",
               stray->column, ", but '", table, "' has ", bound, " entries; ",
               stray->value < 0
                   ? "mask that position out, or give it an index of 0 or more"
                   : "enlarge the table, shorten the sequences, or mask that position out")),
      table, *stray);
}

}  // namespace lockstep::detail
