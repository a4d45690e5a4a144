// Text as editors save it, brought to one form.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep::detail {

/// UTF-16 or UTF-32, known by its byte-order mark, as UTF-8. Other bytes come back as they are.
/// Surrogates are not paired: only ASCII and a few blanks mean anything to the parsers.
LOCKSTEP_LAZY
std::string as_utf8(std::string_view bytes) {
  using namespace std::string_view_literals;
  const bool little = bytes.starts_with("\xff\xfe");
  const bool wide = bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv);
  if (!little && !wide && !bytes.starts_with("\xfe\xff")) return std::string(bytes);
  const std::size_t width = wide ? 4 : 2;
  std::string out;
  for (; bytes.size() >= width; bytes.remove_prefix(width)) {
    unsigned code = 0;
    for (std::size_t i = 0; i < width; ++i) {
      code = code << 8 | static_cast<unsigned char>(bytes[little ? width - 1 - i : i]);
    }
    const auto tail = [&](int shift) { return static_cast<char>(0x80 | (code >> shift & 0x3f)); };
    if (code < 0x80) {
      out += static_cast<char>(code);
    } else if (code < 0x800) {
      out += {static_cast<char>(0xc0 | code >> 6), tail(0)};
    } else {
      out += {static_cast<char>(0xe0 | std::min(code >> 12, 15U)), tail(6), tail(0)};
    }
  }
  return bytes.empty() ? out : out + '?';  // Half a character must not vanish unseen.
}

/// With LF for every line end, a space for every blank, and no invisible marks.
LOCKSTEP_LAZY
std::string plain_text(std::string_view bytes) {
  const std::string utf8 = as_utf8(bytes);
  std::string_view rest = utf8;
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's end of file.
  std::string out;
  while (!rest.empty()) {
    if (skip(rest, "\r\r\n") || skip(rest, "\r\n") || skip(rest, "\r")) {
      out += '\n';
    } else if (skip(rest, "\t") || skip(rest, "\f") || skip(rest, "\xc2\xa0")) {
      out += ' ';
    } else if (!skip(rest, "\xef\xbb\xbf") && !skip(rest, "\xe2\x80\x8b")) {
      out += rest.front();
      rest.remove_prefix(1);
    }
  }
  return out;
}

}  // namespace lockstep::detail
