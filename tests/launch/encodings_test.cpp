// The three users of iconv: hostfiles, JSON strings, and the PPO example's reader.
#include <lockstep/core/detail/codec/json.hpp>
#include <lockstep/launch/hostfile.hpp>
#include <string>
#include <string_view>

#include "../../examples/ppo/unicode.hpp"
#include "support/check.hpp"

using namespace std::string_literals;
using ls::detail::as_utf8;
using ls::detail::json_string;

namespace {

/// A byte-order mark and `units`, each in `width` bytes, whether or not they are characters.
std::string encoded(const std::u32string& units, int width, bool big_endian) {
  std::string bytes;
  for (const char32_t unit : U'\xfeff' + units) {
    for (int i = 0; i < width; ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? width - 1 - i : i));
    }
  }
  return bytes;
}

/// No byte of these is part of a character: overlong forms, surrogates, code points past U+10FFFF
/// (which glibc's iconv takes), a lone continuation byte, and cut sequences.
constexpr std::string_view not_utf8[] = {"\xc0\x80",
                                         "\xe0\x9f\xbf",
                                         "\xf0\x8f\xbf\xbf",
                                         "\xed\xa0\x80",
                                         "\xf4\x90\x80\x80",
                                         "\xf5\x80\x80\x80",
                                         "\xf8\x88\x80\x80\x80",
                                         "\xfc\x84\x80\x80\x80\x80",
                                         "\x80",
                                         "\xe2\x82",
                                         "\xf0\x9f\x98"};

}  // namespace

TEST_CASE("UTF-16 and UTF-32 become UTF-8, with a ? for each unit that is no character") {
  const std::string mark = "\xef\xbb\xbf";
  for (const bool big : {false, true}) {
    CAPTURE(big);
    CHECK(as_utf8(encoded(U"a\xe9\x20ac\xd83d\xde00", 2, big)) == mark + "aé€??");
    CHECK(as_utf8(encoded(U"a\x1f600\x10ffff", 4, big)) == mark + "a😀\xf4\x8f\xbf\xbf");
    CHECK(as_utf8(encoded(U"\xd800x\xdc00y\xd800", 2, big)) == mark + "?x?y?");
    CHECK(as_utf8(encoded(U"\xd800xy\xffffffff", 4, big)) == mark + "?xy?");
    CHECK(as_utf8(encoded(U"a", 2, big) + "b") == mark + "a?");
    CHECK(as_utf8(encoded(U"a", 4, big) + "bcd") == mark + "a?");
  }
  CHECK(as_utf8("caf\xe9 a\0b\0"s) == "caf\xe9 a\0b\0"s);  // Without a mark, nothing is guessed.
}

TEST_CASE("a hostfile may be damaged in a comment, but not in a name") {
  for (const int width : {2, 4}) {
    const auto parse = [&](const std::u32string& units, const char* tail = "") {
      return ls::parse_hostfile(encoded(units, width, false) + tail);
    };
    CHECK(parse(U"a:2 # \xd800\n\xfeffx:1 #", "z") == ls::parse_hostfile("a:2\nx:1"));
    CHECK_REFUSED(ls::launch_error, parse(U"a\xdc00:2"), "\"a?\" is not a host name");
    CHECK_REFUSED(ls::launch_error, parse(U"a:1", "6"), "\"1?\"");
  }
  CHECK_REFUSED(ls::launch_error, ls::parse_hostfile(encoded(U"a\x1feff:2", 4, true)), "host name");
}

TEST_CASE("a JSON string keeps UTF-8, and has U+FFFD for each other byte") {
  CHECK(json_string("é\"\\\n\0😀\xf4\x8f\xbf\xbf"s) ==
        "\"é\\u0022\\u005c\\u000a\\u0000😀\xf4\x8f\xbf\xbf\"");
  for (const std::string_view bytes : not_utf8) {
    std::string expected = "\"a";
    for (std::size_t i = 0; i < bytes.size(); ++i) expected += "\\ufffd";
    CHECK(json_string("a"s.append(bytes)) == expected + '"');
  }
}

TEST_CASE("the PPO example counts each unit that is no character") {
  CHECK((ppo::decode("aé😀\xf4\x8f\xbf\xbf") == U"aé😀\x10ffff"));
  for (const std::string_view bytes : not_utf8) {
    const std::u32string lost(bytes.size(), ppo::unreadable);
    CHECK((ppo::decode("a"s.append(bytes)) == U"a" + lost));
    CHECK((ppo::decode(std::string(bytes) + "z") == lost + U"z"));
  }
  for (const bool big : {false, true}) {
    CHECK(
        (ppo::decode(encoded(U"\xd83d\xde00\xdc00x\xd800", 2, big) + "z") == U"\xfeff😀\0x\0\0"s));
    CHECK((ppo::decode(encoded(U"\xd7ff\xd800\xd800\xdc00\xdbff\xdfff\xdfff\xe000", 2, big)) ==
           U"\xfeff\xd7ff\0\x10000\x10ffff\0\xe000"s));
  }
  CHECK(ppo::to_utf8(U'😀') == "😀");
}
