// Building messages without iostreams, which are slow to compile and follow the global locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

inline void append(std::string& out, std::string_view piece) { out += piece; }

template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
void append(std::string& out, Number number) {
  char digits[32];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

/// Joins strings and numbers.
template <class... Pieces>
LOCKSTEP_COLD std::string text(const Pieces&... pieces) {
  std::string out;
  (detail::append(out, pieces), ...);
  return out;
}

/// "rank 2" or "ranks 0-3, 7", from ascending ranks.
LOCKSTEP_COLD std::string rank_list(const std::vector<int>& ranks) {
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    out += text(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) out += text("-", ranks[last]);
  }
  return out;
}

/// Bytes from outside in quotes, shortened, with the unprintable ones as \xNN.
LOCKSTEP_COLD std::string quote_bytes(std::string_view bytes) {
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

/// Not a function, or a call with a `std::string` would find `std::quoted` wherever <iomanip> is
/// included, and prefer it.
inline constexpr auto quoted = [](std::string_view bytes) { return quote_bytes(bytes); };

/// Text of bounded length that can live in shared memory or travel in a frame. Longer text is cut.
template <std::size_t Capacity>
struct short_text {
  char characters[Capacity];

  void assign(std::string_view source) noexcept {
    const std::size_t length = source.copy(characters, Capacity);
    if (length < Capacity) characters[length] = '\0';
  }

  [[nodiscard]] std::string_view view() const noexcept {
    return {characters, std::find(characters, characters + Capacity, '\0')};
  }
};

}  // namespace lockstep::detail
