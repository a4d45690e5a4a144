// Bytes to characters, and back.
#pragma once

#include <bit>
#include <cstddef>
#include <string>
#include <string_view>

namespace ppo {

/// Stands for bytes that encode no character. A NUL, which no text holds, counts as that too.
inline constexpr char32_t unreadable = 0;

inline bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

/// Removes one character from the front of `bytes`, or one byte if they start with none.
inline char32_t take_utf8(std::string_view& bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  bytes.remove_prefix(1);
  if (lead < 0x80) return lead;
  const auto following = static_cast<std::size_t>(std::countl_one(lead) - 1);
  if (following == 0 || following > 3 || following > bytes.size()) return unreadable;
  char32_t code = lead & (0x3FU >> following);
  for (const char byte : bytes.substr(0, following)) {
    if ((byte & 0xC0) != 0x80) return unreadable;
    code = code << 6 | static_cast<char32_t>(byte & 0x3F);
  }
  constexpr char32_t least_code[] = {0, 0x80, 0x800, 0x10000};
  if (code < least_code[following] || code > 0x10FFFF || is_surrogate(code)) return unreadable;
  bytes.remove_prefix(following);
  return code;
}

inline char32_t take_utf16(std::string_view& bytes, bool big_endian) {
  const auto peek = [&]() -> char32_t {
    if (bytes.size() < 2) return unreadable;
    const char32_t first = static_cast<unsigned char>(bytes[0]);
    const char32_t second = static_cast<unsigned char>(bytes[1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  const char32_t high = peek();
  bytes.remove_prefix(bytes.size() < 2 ? 1 : 2);
  if (!is_surrogate(high)) return high;
  const char32_t low = peek();
  if (high >= 0xDC00 || low < 0xDC00 || !is_surrogate(low)) return unreadable;
  bytes.remove_prefix(2);
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

/// UTF-16 if a byte order mark says so, else UTF-8.
inline std::u32string decode(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  const bool utf16 = big_endian || bytes.starts_with("\xFF\xFE");
  std::u32string characters;
  while (!bytes.empty()) characters += utf16 ? take_utf16(bytes, big_endian) : take_utf8(bytes);
  return characters;
}

inline std::string to_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string bytes{static_cast<char>(0xFF80U >> following | code >> 6 * following)};
  for (int i = following - 1; i >= 0; --i)
    bytes += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  return bytes;
}

inline bool is_space(char32_t code) {
  return std::u32string_view(U" \t\n\v\f\r\x85\xA0\x2028\x2029\x202F\x3000").find(code) !=
         std::u32string_view::npos;
}

/// Controls, marks of direction and the byte order mark: a terminal would obey them.
inline bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || code == 0x61C || code == 0x200E ||
         code == 0x200F || (code >= 0x202A && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFEFF;
}

}  // namespace ppo
