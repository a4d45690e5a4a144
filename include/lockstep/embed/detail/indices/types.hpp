// The types behind embed/bounded_indices.hpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/tensor/operands.hpp"

namespace lockstep {

class bounded_indices;

namespace detail {

/// The bound on a call's indices, and the names that its error gives the argument and the table.
struct index_limit {
  const char* argument;
  std::string_view table;
  std::int64_t bound;
  bool already_checked = false;
};

/// An index operand that remembers the bound, if it was made from `bounded_indices`.
template <class Space>
class bounded_field : public index_input<Space> {
 public:
  using index_input<Space>::index_input;

  bounded_field(const bounded_indices& indices);

  /// The limit for a table of `rows` rows. Indices with a bound of at most that need no check.
  [[nodiscard]] index_limit limit(const char* argument, std::string_view table,
                                  std::int64_t rows) const noexcept {
    return {argument, table, rows, bound_ && *bound_ <= rows};
  }

 private:
  std::optional<std::int64_t> bound_;
};

}  // namespace detail
}  // namespace lockstep
