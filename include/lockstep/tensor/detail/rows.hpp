// Padded and packed rows as kernels see them: one addressing scheme for both.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

/// Reads an int32 or an int64.
LOCKSTEP_FORMULA std::int64_t read_index(const std::byte* address, dtype type) noexcept {
  // NOLINTBEGIN(clang-analyzer-core.NullDereference): only a view with no elements is null.
  return type == dtype::i64 ? *reinterpret_cast<const std::int64_t*>(address)
                            : *reinterpret_cast<const std::int32_t*>(address);
  // NOLINTEND(clang-analyzer-core.NullDereference)
}

/// Reads an int32, an int64, a uint16 or a uint32.
LOCKSTEP_FORMULA std::int64_t read_id(const std::byte* address, dtype type) noexcept {
  // NOLINTBEGIN(clang-analyzer-core.NullDereference): only a view with no elements is null.
  if (type == dtype::i64) return *reinterpret_cast<const std::int64_t*>(address);
  if (type == dtype::i32) return *reinterpret_cast<const std::int32_t*>(address);
  return type == dtype::u16 ? *reinterpret_cast<const std::uint16_t*>(address)
                            : *reinterpret_cast<const std::uint32_t*>(address);
  // NOLINTEND(clang-analyzer-core.NullDereference)
}

/// Writes a whole number as any type that a mask or an index may have.
LOCKSTEP_FORMULA void write_integer(std::byte* address, dtype type, std::int64_t value) noexcept {
  if (type == dtype::i64) {
    *reinterpret_cast<std::int64_t*>(address) = value;
  } else if (type == dtype::i32) {
    *reinterpret_cast<std::int32_t*>(address) = static_cast<std::int32_t>(value);
  } else if (type == dtype::f32) {
    *reinterpret_cast<float*>(address) = static_cast<float>(value);
  } else {
    *address = static_cast<std::byte>(value);
  }
}

/// Reads an f32, a bf16 or an f16.
LOCKSTEP_FORMULA float read_real(const std::byte* address, dtype type) noexcept {
  if (type == dtype::f32) return *reinterpret_cast<const float*>(address);
  if (type == dtype::bf16) return *reinterpret_cast<const bf16*>(address);
  return *reinterpret_cast<const f16*>(address);
}

/// Rounds to an f32, a bf16 or an f16, and writes that.
LOCKSTEP_FORMULA void write_real(std::byte* address, dtype type, float value) noexcept {
  if (type == dtype::f32) {
    *reinterpret_cast<float*>(address) = value;
  } else {
    *reinterpret_cast<std::uint16_t*>(address) =
        type == dtype::bf16 ? bf16(value).bits() : f16(value).bits();
  }
}

/// One row of a call.
struct row_span {
  std::int64_t index;
  std::int64_t start;  ///< Its first token among packed rows; 0 among padded ones.
  std::int64_t length;
};

/// Addresses the operands that have one value a row.
LOCKSTEP_FORMULA row_span whole_row(std::int64_t index) noexcept { return {index, 0, 1}; }

struct token_address {
  row_span row;
  std::int64_t column;
};

/// The rules for cu_seqlens.
enum class offset_rule : std::uint8_t { none, starts_at_zero, never_falls, ends_at_tokens };

struct offset_check {
  offset_rule broken;
  std::int64_t value;
  std::int64_t expected;
};

/// The rows that all the operands of a call share.
struct row_layout {
  std::int64_t count = 0;
  std::int64_t longest = 0;            ///< For packed rows on a device, only a bound.
  std::int64_t tokens = 0;             ///< In all rows, padding included.
  const std::byte* offsets = nullptr;  ///< Null for padded rows.
  std::int64_t offset_step = 0;
  dtype offset_type = dtype::i64;
  const char* owner = "";  ///< The operand that the offsets came with.

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t offset(std::int64_t row) const noexcept {
    return read_index(offsets + row * offset_step, offset_type);
  }

  [[nodiscard]] LOCKSTEP_FORMULA row_span operator[](std::int64_t row) const noexcept {
    if (offsets == nullptr) return {row, 0, longest};
    // On a device, kernels may run before the offsets are checked, so those are clamped.
    const auto start = clamp_between<std::int64_t>(offset(row), 0, tokens);
    return {row, start, clamp_between(offset(row + 1), start, tokens) - start};
  }

  /// The row that holds the `token`-th of all tokens.
  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t row_of_token(std::int64_t token) const noexcept {
    if (offsets == nullptr) return token / longest;
    std::int64_t low = 0;
    for (std::int64_t high = count; high - low > 1;) {
      const std::int64_t middle = low + (high - low) / 2;
      (offset(middle) <= token ? low : high) = middle;
    }
    return low;
  }

  /// Where to find the `token`-th of all tokens. Packed rows count as one, which spares a search.
  [[nodiscard]] LOCKSTEP_FORMULA token_address address_of(std::int64_t token) const noexcept {
    const std::int64_t row = offsets == nullptr ? token / longest : 0;
    return {{row, 0, longest}, token - row * longest};
  }

  /// The same token's row and column as the user knows them.
  [[nodiscard]] LOCKSTEP_FORMULA token_address place_of(std::int64_t token) const noexcept {
    const row_span holder = (*this)[row_of_token(token)];
    return {holder, address_of(token).column - holder.start};
  }

  /// What is wrong with the offset `at`, from 0 to `count`, if anything.
  [[nodiscard]] LOCKSTEP_FORMULA offset_check check_offset(std::int64_t at) const noexcept {
    const std::int64_t value = offset(at);
    if (at == 0 && value != 0) return {offset_rule::starts_at_zero, value, 0};
    if (at > 0 && value < offset(at - 1)) return {offset_rule::never_falls, value, offset(at - 1)};
    if (at == count && value != tokens) return {offset_rule::ends_at_tokens, value, tokens};
    return {offset_rule::none, value, value};
  }

  /// Calls `visit(row, column, number)` for the tokens numbered [begin, end), row after row.
  template <class Visitor>
  void for_each_token(std::int64_t begin, std::int64_t end, Visitor&& visit) const {
    if (begin >= end) return;
    for (std::int64_t index = row_of_token(begin); begin < end; ++index) {
      const row_span row = (*this)[index];
      const std::int64_t first = offsets == nullptr ? index * longest : row.start;
      for (; begin < end && begin - first < row.length; ++begin) visit(row, begin - first, begin);
    }
  }
};

/// Where an operand keeps each token. Packed rows have a `row_step` of 0, and one value a row has a
/// `token_step` of 0.
struct token_array {
  std::byte* data = nullptr;
  std::int64_t row_step = 0;      ///< In bytes.
  std::int64_t token_step = 0;    ///< In bytes.
  std::int64_t inner_stride = 1;  ///< In elements, along the vocab or feature axis.
  std::int64_t inner = 1;         ///< The extent of that axis.
  dtype type = dtype::f32;
  bool present = false;

  /// An array over the library's own records, which lie `step` bytes apart in the order of all
  /// tokens.
  template <class T>
  static token_array over(T* first, std::int64_t step, const row_layout& rows) noexcept {
    return {.data = reinterpret_cast<std::byte*>(first),
            .row_step = rows.offsets == nullptr ? rows.longest * step : 0,
            .token_step = step,
            .type = dtype_of<T>,
            .present = true};
  }

  template <class T = std::byte>
  [[nodiscard]] LOCKSTEP_FORMULA T* at(const row_span& row, std::int64_t column) const noexcept {
    return reinterpret_cast<T*>(data + row.index * row_step + (row.start + column) * token_step);
  }

  template <class T = std::byte>
  [[nodiscard]] LOCKSTEP_FORMULA T* at(const token_address& token) const noexcept {
    return at<T>(token.row, token.column);
  }

  // Both do nothing if the operand was left out.
  LOCKSTEP_FORMULA void set_integer(const row_span& row, std::int64_t column,
                                    std::int64_t value) const noexcept {
    if (present) write_integer(at(row, column), type, value);
  }
  LOCKSTEP_FORMULA void set_real(const row_span& row, std::int64_t column,
                                 double value) const noexcept {
    if (present) *at<float>(row, column) = static_cast<float>(value);
  }

  [[nodiscard]] LOCKSTEP_FORMULA std::int64_t index_at(const row_span& row,
                                                       std::int64_t column) const noexcept {
    return read_id(at(row, column), type);
  }

  /// 0 if the operand was left out.
  [[nodiscard]] LOCKSTEP_FORMULA float real_at(const row_span& row,
                                               std::int64_t column) const noexcept {
    return present ? read_real(at(row, column), type) : 0;
  }

  /// For a mask. Without one, every position is live.
  [[nodiscard]] LOCKSTEP_FORMULA bool is_live(const row_span& row,
                                              std::int64_t column) const noexcept {
    if (!present) return true;
    if (type == dtype::f32) return *at<float>(row, column) != 0;
    if (size_of(type) == 1) return *at<std::uint8_t>(row, column) != 0;
    return read_index(at(row, column), type) != 0;
  }
};

}  // namespace lockstep::detail
