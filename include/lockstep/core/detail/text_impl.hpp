// The definitions of core/detail/text.hpp.
#pragma once

#include <charconv>

#include "lockstep/core/detail/codec/unicode.hpp"
#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
std::string join_pieces(std::initializer_list<text_piece> pieces) {
  std::string out;
  char digits[32];
  const auto written = [&](auto number) {
    return std::string_view(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  };
  const auto spelled = [&](const text_piece& piece) -> std::string_view {
    switch (piece.size) {
      case text_piece::c_string: return piece.characters;
      case text_piece::int64: return written(static_cast<std::int64_t>(piece.whole));
      case text_piece::uint64: return written(piece.whole);
      case text_piece::float32: return written(static_cast<float>(piece.floating));
      case text_piece::float64: return written(piece.floating);
      default: return {piece.characters, piece.size};
    }
  };
  for (const text_piece& piece : pieces) out += spelled(piece);
  return out;
}

LOCKSTEP_LAZY_DEFINITION
std::string rank_list(const std::vector<int>& ranks) {
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    out += text(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) out += text("-", ranks[last]);
  }
  return out;
}

LOCKSTEP_LAZY_DEFINITION
std::string printable(std::string_view bytes, bool keeps_line_feeds) {
  // The first and last of each range. UTF-8 sorts as its code points do.
  static constexpr std::string_view escaped_ranges[][2] = {
      {{"\0", 1}, "\x1f"},               // C0 controls
      {"\x7f", "\x7f"},                  // Delete
      {"\xc2\x80", "\xc2\xa0"},          // C1 controls, and the no-break space
      {"\xc2\xad", "\xc2\xad"},          // The soft hyphen
      {"\xd8\x9c", "\xd8\x9c"},          // Arabic's mark of direction
      {"\xe2\x80\x8b", "\xe2\x80\x8b"},  // The zero-width space
      {"\xe2\x80\x8e", "\xe2\x80\x8f"},  // The other marks of direction
      {"\xe2\x80\xa8", "\xe2\x80\xaf"},  // Line separators, and overrides of the direction
      {"\xe2\x81\xa0", "\xe2\x81\xa9"},  // Invisible operators, and isolates of the direction
      {"\xef\xbb\xbf", "\xef\xbb\xbf"},  // The byte-order mark
      {"\xf3\xa0\x80\x80", "\xf3\xa0\x81\xbf"},  // Tags
      {"\xf4\x90", "\xff\xff"}};  // Past U+10FFFF, which glibc's iconv would let through
  std::string out;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bool is_escaped = false;
    for (const auto& [first, last] : escaped_ranges) {
      const std::string_view next = bytes.substr(i, first.size());
      is_escaped = is_escaped || (first <= next && next <= last);
    }
    if (keeps_line_feeds && bytes[i] == '\n') is_escaped = false;
    out += is_escaped ? escaped_byte(bytes[i]) : std::string(1, bytes[i]);
  }
  // A character whose first byte was escaped is now broken, so this escapes the rest of it.
  return to_utf8(out, "UTF-8", 1, "");
}

LOCKSTEP_LAZY_DEFINITION
std::string shortened(std::string_view bytes, std::size_t most) {
  return text(whole_characters(bytes, most), bytes.size() > most ? "..." : "");
}

LOCKSTEP_LAZY_DEFINITION
std::string quote_bytes(std::string_view bytes) {
  return text("\"", printable(shortened(bytes, 48)), "\"");
}

}  // namespace lockstep::detail
