// Reads JSON (RFC 8259) value by value, without building a tree.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "lockstep/core/detail/codec/unicode.hpp"
#include "lockstep/core/detail/environment.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep::detail {

/// Each method reads the next value, or refuses it. It borrows the text and the function.
LOCKSTEP_LAZY
class basic_json_reader {
 public:
  static constexpr std::size_t most_members = 1 << 20;
  static constexpr int most_depth = 64;

  /// `refuse` gets such as "expected a string at byte 12, which starts ...", and throws.
  basic_json_reader(std::string_view json, function_ref<void(const std::string& fault)> refuse)
      : json_(json), refuse_(refuse) {}

  [[noreturn]] LOCKSTEP_COLD void expected(std::string_view what) const {
    refuse_(text("expected ", what, " at byte ", at_, ", but found ",
                 at_ < json_.size() ? quoted(shortened(json_.substr(at_), 16)) : "the end"));
    __builtin_unreachable();
  }

  /// The next value's first character, or NUL at the end.
  char peek() noexcept {
    while (is_one_of(" \t\r\n")) ++at_;
    return at_ < json_.size() ? json_[at_] : '\0';
  }

  /// Passes over `word` if it is next.
  bool takes(std::string_view word) noexcept {
    peek();
    return takes_here(word);
  }

  /// `read_value` gets each key of an object, and reads its value. Keys must differ.
  void members(function_ref<void(const std::string& key)> read_value) {
    std::set<std::string> keys;
    sequence("{", "}", [&] {
      if (keys.size() == most_members) expected(text("at most ", most_members, " keys"));
      peek();
      const std::size_t start = at_;
      const auto [key, is_new] = keys.insert(string());
      if (!is_new) {
        at_ = start;
        expected(text("no second ", quoted(*key)));
      }
      if (!takes(":")) expected("\":\"");
      read_value(*key);
    });
  }

  void items(function_ref<void()> read_item) { sequence("[", "]", read_item); }

  std::string string() {
    if (!takes("\"")) expected("a string");
    const std::size_t start = at_ - 1;
    std::string out;
    while (!takes_here("\"")) {
      if (at_ == json_.size() || static_cast<unsigned char>(json_[at_]) < ' ')
        expected("the string's closing quote");
      json_[at_++] == '\\' ? append_escaped(out) : out.push_back(json_[at_ - 1]);
    }
    if (is_utf8(out)) return out;
    at_ = start;
    expected("a string in UTF-8");
  }

  /// Digits alone.
  std::int64_t count() {
    peek();
    const std::size_t start = at_;
    const std::string_view digits = number();
    const auto value = parse_number<std::int64_t>(digits, 0, INT64_MAX);
    if (value && digits[0] != '-') return *value;
    at_ = start;
    expected("a whole number from 0 to 2^63 - 1");
  }

  void skip() {
    const char next = peek();
    if (next == '{') return members([&](const std::string& /*key*/) { skip(); });
    if (next == '[') return items([&] { skip(); });
    if (next == '"') return static_cast<void>(string());
    if (!takes("true") && !takes("false") && !takes("null")) number();
  }

  /// After the outermost value.
  void finish() {
    peek();
    if (at_ < json_.size()) expected("the end");
  }

 private:
  [[nodiscard]] bool is_one_of(std::string_view characters) const noexcept {
    return at_ < json_.size() && characters.find(json_[at_]) != std::string_view::npos;
  }

  bool takes_here(std::string_view word) noexcept {
    const bool is_next = json_.substr(at_).starts_with(word);
    at_ += is_next ? word.size() : 0;
    return is_next;
  }

  void sequence(const char* open, const char* close, function_ref<void()> read_one) {
    if (depth_ == most_depth) expected(text("at most ", most_depth, " levels of nesting"));
    if (!takes(open)) expected(quoted(open));
    if (takes(close)) return;
    ++depth_;
    do read_one();
    while (takes(","));
    --depth_;
    if (!takes(close)) expected(text("\",\" or ", quoted(close)));
  }

  std::string_view number() {
    const auto digits = [&] {
      if (!is_one_of("0123456789")) expected("a number");
      while (is_one_of("0123456789")) ++at_;
    };
    const std::size_t start = at_;
    takes_here("-");
    if (!takes_here("0")) digits();
    if (takes_here(".")) digits();
    if (takes_here("e") || takes_here("E")) {
      if (!takes_here("+")) takes_here("-");
      digits();
    }
    return json_.substr(start, at_ - start);
  }

  unsigned code_unit() {
    unsigned unit = 0;
    const char* const first = json_.data() + at_;
    if (json_.size() - at_ < 4 || std::from_chars(first, first + 4, unit, 16).ptr != first + 4)
      expected("four hexadecimal digits");
    at_ += 4;
    return unit;
  }

  /// A lone surrogate is appended as if it were a character, which `is_utf8` then refuses.
  void append_escaped(std::string& out) {
    if (!takes_here("u")) {
      constexpr std::string_view letters = "\"\\/bfnrt";
      if (!is_one_of(letters)) expected("an escape");
      return out.push_back(std::string_view("\"\\/\b\f\n\r\t")[letters.find(json_[at_++])]);
    }
    unsigned point = code_unit();
    if (point >> 10 == 0xd800 >> 10 && takes_here("\\u")) {
      const unsigned low = code_unit();
      if (low >> 10 == 0xdc00 >> 10) point = 0x10000 + (point % 1024 << 10) + low % 1024;
    }
    if (point < 0x80) return out.push_back(static_cast<char>(point));
    int further = point < 0x10000 ? 2 : 3;
    if (point < 0x800) further = 1;
    out.push_back(static_cast<char>(0xff80U >> further | point >> 6 * further));
    while (further-- > 0) out.push_back(static_cast<char>(0x80 | (point >> 6 * further) % 64));
  }

  std::string_view json_;
  function_ref<void(const std::string&)> refuse_;
  std::size_t at_ = 0;
  int depth_ = 0;
};
using json_reader = basic_json_reader<>;

}  // namespace lockstep::detail
