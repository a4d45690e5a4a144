// `comparable_value`: a number or a string that `require_equal` compares between ranks.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

/// The text that ranks compare for an int64, a uint64, a double or a string_view.
template <class Value>
std::string comparable_text(Value value);

/// A number or a text, kept as the text that is compared and that an error shows.
class comparable {
  template <class Number>
  using widened =
      std::conditional_t<!std::is_integral_v<Number>, double,
                         std::conditional_t<std::is_signed_v<Number>, std::int64_t, std::uint64_t>>;

 public:
  template <scalar_number Number>
  comparable(Number given) : shown_(comparable_text(static_cast<widened<Number>>(given))) {}

  template <std::convertible_to<std::string_view> Text>
  comparable(const Text& source) : shown_(comparable_text<std::string_view>(source)) {}

  [[nodiscard]] const std::string& shown() const noexcept { return shown_; }

 private:
  std::string shown_;
};

}  // namespace lockstep::detail
