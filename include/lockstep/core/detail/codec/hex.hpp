// Writes bytes as hexadecimal digits.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// Two lower-case digits for each byte.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string in_hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string out;
  for (const char character : bytes) {
    const auto byte = static_cast<unsigned char>(character);
    out += {digits[byte / 16], digits[byte % 16]};
  }
  return out;
}

}  // namespace lockstep::detail
