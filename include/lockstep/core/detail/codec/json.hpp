// Writes JSON strings.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "lockstep/core/detail/codec/hex.hpp"
#include "lockstep/core/detail/codec/unicode.hpp"

namespace lockstep::detail {

/// Quotes and escapes `bytes`. Those that are not UTF-8, as where a label was cut, become U+FFFD.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string json_string(std::string_view bytes) {
  constexpr std::string_view replacement = "\\ufffd";
  std::string out = "\"";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (bytes.substr(i) >= "\xf4\x90") {  // Past U+10FFFF, which glibc's iconv would let through.
      out += replacement;
    } else if (byte < ' ' || byte == '"' || byte == '\\') {
      out.append("\\u00").append(in_hex(bytes.substr(i, 1)));
    } else {
      out += bytes[i];
    }
  }
  return to_utf8(out += '"', "UTF-8", 1, replacement);
}

}  // namespace lockstep::detail
