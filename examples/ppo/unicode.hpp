// Converts between bytes and Unicode code points, with the C library's iconv.
#pragma once

#include <iconv.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace ppo {

/// Stands for bytes that encode no character. A NUL, which no text holds, counts as that too.
inline constexpr char32_t unreadable = 0;

/// Each byte that is not part of a character leaves a zero in the result.
template <class Char>
std::basic_string<Char> convert(std::string_view bytes, const char* from, const char* to) {
  std::basic_string<Char> out(bytes.size(), 0);
  iconv_t converter = ::iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw std::system_error(errno, std::generic_category(),
                            std::string("iconv cannot convert ") + from + " to " + to);
  }
  char* source = const_cast<char*>(bytes.data());
  char* target = reinterpret_cast<char*>(out.data());
  std::size_t unread = bytes.size();
  std::size_t room = out.size() * sizeof(Char);
  while (::iconv(converter, &source, &unread, &target, &room), unread > 0) {
    ++source;
    --unread;
    target += sizeof(Char);
    room -= sizeof(Char);
  }
  ::iconv_close(converter);
  out.resize(out.size() - room / sizeof(Char));
  return out;
}

/// Not by iconv, which needs a gconv module for UTF-16. Small containers have none.
inline std::u32string from_utf16(std::string_view bytes, bool is_big_endian) {
  const auto unit_at = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return unreadable;
    const char32_t first = static_cast<unsigned char>(bytes[at]);
    const char32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return is_big_endian ? first << 8 | second : second << 8 | first;
  };
  std::u32string out;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    const char32_t unit = unit_at(at);
    const char32_t next = unit_at(at + 2);
    if (unit < 0xD800 || unit > 0xDFFF) {
      out += unit;
    } else if (unit < 0xDC00 && next >= 0xDC00 && next <= 0xDFFF) {  // A pair of surrogates.
      out += static_cast<char32_t>(0x10000 + ((unit - 0xD800) << 10) + (next - 0xDC00));
      at += 2;
    } else {
      out += unreadable;
    }
  }
  return out;
}

/// UTF-16 if a byte order mark says so, else UTF-8.
inline std::u32string decode(std::string bytes) {
  if (bytes.starts_with("\xFE\xFF")) return from_utf16(bytes, true);
  if (bytes.starts_with("\xFF\xFE")) return from_utf16(bytes, false);
  // glibc reads UTF-8 past U+10FFFF, so such a sequence gets a first byte that it does refuse.
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.compare(i, 2, "\xF4\x90") >= 0) bytes[i] = '\xFF';
  }
  return convert<char32_t>(bytes, "UTF-8", "UCS-4LE");
}

inline std::string to_utf8(char32_t code) {
  return convert<char>({reinterpret_cast<const char*>(&code), sizeof code}, "UCS-4LE", "UTF-8");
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
