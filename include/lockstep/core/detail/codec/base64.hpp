// Decodes base64.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

struct base64_result {
  std::string bytes;
  std::string error;  ///< Empty, or the rest of a sentence whose subject is the input.
};

/// Takes the standard or the URL-safe alphabet, with or without padding and line breaks.
LOCKSTEP_LAZY
base64_result decode_base64(std::string_view encoded) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  encoded = encoded.substr(0, encoded.find_last_not_of("= \n") + 1);
  base64_result result;
  std::size_t bits = 0;
  int bit_count = 0;
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    const char digit = encoded[i];
    if (digit == ' ' || digit == '\n') continue;
    const std::size_t value = alphabet.find(digit == '+' ? '-' : digit == '/' ? '_' : digit);
    if (value == std::string_view::npos) {
      return {"", text("is not base64: character ", i + 1, " is ", quoted(encoded.substr(i, 1)))};
    }
    bits = bits << 6 | value;
    if ((bit_count += 6) >= 8) result.bytes += static_cast<char>(bits >> (bit_count -= 8));
  }
  if (bit_count == 6) result.error = "has one character too many or too few";
  return result;
}

}  // namespace lockstep::detail
