// Reading environment variables.
#pragma once

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// The value without surrounding white space, which includes the CR of a file saved on Windows.
inline std::string_view trimmed(std::string_view value) noexcept {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = value.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return value.substr(first, value.find_last_not_of(blanks) + 1 - first);
}

/// The number, if all of `digits` is a decimal number in [low, high].
template <class Number>
std::optional<Number> parse_number(std::string_view digits, Number low, Number high) noexcept {
  if (digits.empty()) return std::nullopt;
  Number number{};
  const char* const begin = &digits.front();
  const char* const end = begin + digits.size();
  const auto [stop, status] = std::from_chars(begin, end, number);
  if (status != std::errc{} || stop != end || !(number >= low && number <= high)) {
    return std::nullopt;
  }
  return number;
}

/// The trimmed value. An empty one counts as unset.
inline std::optional<std::string_view> read_variable(const char* name) {
  const char* const raw = std::getenv(name);
  const std::string_view value = trimmed(raw == nullptr ? "" : raw);
  if (value.empty()) return std::nullopt;
  return value;
}

/// Throws `launch_error` unless the whole value is a decimal number in [low, high].
template <class Number>
std::optional<Number> read_number(const call_info& call, const char* name, Number low,
                                  Number high) {
  const auto value = read_variable(name);
  if (!value) return std::nullopt;
  const auto number = parse_number(*value, low, high);
  if (!number) {
    call.refuse_launch(
        name, text(name, " is ", quoted(*value), "; set it to a ",
                   std::is_integral_v<Number> ? "whole " : "", "number from ", low, " to ", high));
  }
  return number;
}

}  // namespace lockstep::detail
