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

/// Bytes from outside in quotes, shortened, with the unprintable ones as \xNN.
LOCKSTEP_LAZY_COLD std::string quote_bytes(std::string_view bytes);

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
    const std::string_view all(characters, Capacity);
    return all.substr(0, all.find('\0'));
  }
};

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/text_impl.hpp"
#endif
