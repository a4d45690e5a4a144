// The definitions of core/detail/text.hpp.
#pragma once

#include <charconv>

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
std::string quote_bytes(std::string_view bytes) {
  constexpr std::size_t longest = 48;
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  for (const char character : bytes.substr(0, longest)) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte >= ' ' && byte <= '~') {
      out += character;
    } else {
      out += {'\\', 'x', hex[byte / 16], hex[byte % 16]};
    }
  }
  return out + (bytes.size() > longest ? "...\"" : "\"");
}

}  // namespace lockstep::detail
