// Reading environment variables, the one place where lockstep parses text.
#pragma once

#include <charconv>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// The value without surrounding white space, which includes the CR of a file saved on Windows.
/// An empty value counts as unset.
inline std::optional<std::string_view> read_variable(const char* name) {
  constexpr std::string_view blanks = " \t\r\n";
  const char* const raw = std::getenv(name);
  const std::string_view value = raw == nullptr ? "" : raw;
  const std::size_t first = value.find_first_not_of(blanks);
  if (first == std::string_view::npos) return std::nullopt;
  return value.substr(first, value.find_last_not_of(blanks) + 1 - first);
}

/// Throws `launch_error` unless the whole value is a decimal number in [low, high].
template <class Number>
std::optional<Number> read_number(const context& call, const char* name, Number low, Number high) {
  const auto value = read_variable(name);
  if (!value) return std::nullopt;
  Number number{};
  const char* const begin = &value->front();
  const char* const end = begin + value->size();
  const auto [stop, status] = std::from_chars(begin, end, number);
  if (status != std::errc{} || stop != end || !(number >= low && number <= high)) {
    call.refuse_launch(
        name, text(name, " is ", quoted(*value), "; set it to a ",
                   std::is_integral_v<Number> ? "whole " : "", "number from ", low, " to ", high));
  }
  return number;
}

}  // namespace lockstep::detail
