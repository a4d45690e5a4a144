// Building messages without iostreams, which are slow to compile and follow the global locale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// A string or a number, in two words. It borrows a string's characters.
struct text_piece {
  /// Values of `size` that no string has. They say which member of the union is set.
  enum kind : std::size_t { c_string = SIZE_MAX - 4, int64, uint64, float32, float64 };

  LOCKSTEP_INLINE text_piece(const char* piece) noexcept : characters(piece), size(c_string) {}
  LOCKSTEP_INLINE text_piece(std::string_view piece) noexcept
      : characters(piece.data()), size(piece.size()) {}
  LOCKSTEP_INLINE text_piece(const std::string& piece) noexcept
      : characters(piece.data()), size(piece.size()) {}
  LOCKSTEP_INLINE text_piece(float number) noexcept : floating(number), size(float32) {}
  LOCKSTEP_INLINE text_piece(double number) noexcept : floating(number), size(float64) {}

  template <class Whole>
    requires std::is_integral_v<Whole>
  LOCKSTEP_INLINE text_piece(Whole number) noexcept
      : whole(static_cast<std::uint64_t>(+number)),
        size(std::is_signed_v<Whole> ? int64 : uint64) {}

  union {
    const char* characters;
    std::uint64_t whole;
    double floating;
  };
  std::size_t size;
};

LOCKSTEP_LAZY_COLD std::string join_pieces(std::initializer_list<text_piece> pieces);

/// Joins strings and numbers. A call site only lists its pieces; the joining is compiled once.
template <class... Pieces>
LOCKSTEP_INLINE std::string text(const Pieces&... pieces) {
  return join_pieces({text_piece(pieces)...});
}

/// "rank 2" or "ranks 0-3, 7", from ascending ranks.
LOCKSTEP_LAZY_COLD std::string rank_list(const std::vector<int>& ranks);

/// The one rule for text from outside. UTF-8 stays as it is. Each byte of a control character, a
/// line break, an invisible mark or a broken character becomes \xNN. A second pass changes nothing.
LOCKSTEP_LAZY_COLD std::string printable(std::string_view bytes, bool keeps_line_feeds = false);

/// At most the first `most` bytes, up to the start of a character.
inline std::string_view whole_characters(std::string_view bytes, std::size_t most) noexcept {
  if (bytes.size() <= most) return bytes;
  for (int back = 0; back < 3 && most > 0 && (bytes[most] & 0xc0) == 0x80; ++back) --most;
  return bytes.substr(0, most);
}

/// The same, and "..." if that is not all.
LOCKSTEP_LAZY_COLD std::string shortened(std::string_view bytes, std::size_t most);

/// Shortened, printable, and in quotes.
LOCKSTEP_LAZY_COLD std::string quote_bytes(std::string_view bytes);

/// Not a function, or a call with a `std::string` would find `std::quoted` wherever <iomanip> is
/// included, and prefer it.
inline constexpr auto quoted = [](std::string_view bytes) { return quote_bytes(bytes); };

/// Text of bounded length that can live in shared memory or travel in a frame. It is not escaped.
template <std::size_t Capacity>
struct short_text {
  char characters[Capacity];

  /// Text that does not fit ends with "...".
  void assign(std::string_view source) noexcept {
    const bool fits = source.size() < Capacity;
    std::size_t length =
        (fits ? source : whole_characters(source, Capacity - 4)).copy(characters, Capacity);
    if (!fits) length += std::string_view("...").copy(characters + length, 3);
    characters[length] = '\0';
  }

  [[nodiscard]] std::string_view view() const noexcept {
    const std::string_view all(characters, Capacity);
    return all.substr(0, all.find('\0'));
  }

  /// For a message. Text with no room for its NUL is taken to have been cut.
  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string shown() const {
    return printable(shortened(view(), Capacity - 1));
  }
};

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/text_impl.hpp"
#endif
