// Converts text to UTF-8 with the C library's iconv.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <string_view>

#include "lockstep/core/config.hpp"
#include "lockstep/core/detail/codec/hex.hpp"

namespace lockstep::detail {

// The C library's functions, by their symbols. <iconv.h> may be GNU libiconv's, as in a conda
// environment, and that would need a library to be linked.
void* open_converter(const char* to, const char* from) __asm__("iconv_open");
std::size_t run_converter(void* converter, char** from, std::size_t* unread, char** to,
                          std::size_t* room) __asm__("iconv");
int close_converter(void* converter) __asm__("iconv_close");

/// Such as \x1b.
LOCKSTEP_LAZY
std::string escaped_byte(char character) { return "\\x" + in_hex({&character, 1}); }

/// Converts from `encoding`, whose code units have `unit` bytes. `replacement` takes the place of
/// each unit that is not part of a character, and of an incomplete unit at the end. If it is empty,
/// the unit's `escaped_byte` does.
LOCKSTEP_LAZY
std::string to_utf8(std::string_view bytes, const char* encoding, std::size_t unit,
                    std::string_view replacement) {
  // The room for the worst case comes first, so that nothing can throw while `converter` is open.
  std::string out((bytes.size() / unit + 1) * (6 + replacement.size()), '\0');
  void* const converter = open_converter("UTF-8", encoding);
  // The encodings in use are built into the C library, so only memory can be lacking.
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw std::bad_alloc();
  char* from = const_cast<char*>(bytes.data());
  char* to = out.data();
  std::size_t unread = bytes.size();
  while (unread > 0) {
    std::size_t room = out.size() - static_cast<std::size_t>(to - out.data());
    run_converter(converter, &from, &unread, &to, &room);
    if (unread == 0) break;
    const std::size_t skipped = unread < unit ? unread : unit;
    to += replacement.empty() ? escaped_byte(*from).copy(to, 4)
                              : replacement.copy(to, replacement.size());
    from += skipped;
    unread -= skipped;
  }
  close_converter(converter);
  out.resize(static_cast<std::size_t>(to - out.data()));
  return out;
}

LOCKSTEP_LAZY
bool is_utf8(std::string_view bytes) {
  bool is_ascii = true;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if ((bytes[i] & 0x80) == 0) continue;
    if (bytes.substr(i) >= "\xf4\x90") return false;  // Past U+10FFFF, which glibc lets through.
    is_ascii = false;
  }
  return is_ascii || to_utf8(bytes, "UTF-8", 1, "?") == bytes;
}

/// UTF-16 or UTF-32, known by its byte-order mark, as UTF-8. Other bytes come back as they are.
/// A surrogate becomes "?", so that it cannot vanish from a name unnoticed. It is read as UCS-2 or
/// UCS-4, which need no gconv module. Only a comment may hold a character past U+FFFF anyway.
LOCKSTEP_LAZY
std::string as_utf8(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return to_utf8(bytes, "UCS-4LE", 4, "?");
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return to_utf8(bytes, "UCS-4BE", 4, "?");
  if (bytes.starts_with("\xff\xfe")) return to_utf8(bytes, "UCS-2LE", 2, "?");
  if (bytes.starts_with("\xfe\xff")) return to_utf8(bytes, "UCS-2BE", 2, "?");
  return std::string(bytes);
}

}  // namespace lockstep::detail
