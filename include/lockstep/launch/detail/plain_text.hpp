// Normalises text that an editor has saved, before it is parsed.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/detail/codec/unicode.hpp"
#include "lockstep/launch/detail/parsing.hpp"

namespace lockstep::detail {

/// UTF-8 with LF for every line end, a space for every blank, and no byte-order marks or zero-width
/// spaces.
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
