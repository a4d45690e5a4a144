// A text file as tokens, one for each character.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "options.hpp"
#include "unicode.hpp"

namespace ppo {

using token = std::int32_t;
using random_bits = std::mt19937_64;

/// Ends a line, and pads one.
inline constexpr token end_token = 0;

inline int random_between(random_bits& random, int least, int most) {
  return std::uniform_int_distribution(least, most)(random);
}

class corpus {
 public:
  /// Throws `usage_error` for a file that holds no usable text.
  explicit corpus(const std::string& path) {
    const std::u32string all = read_start(path);
    const auto lost = static_cast<std::size_t>(std::ranges::count(all, unreadable));
    if (3 * lost > all.size()) {
      throw usage_error("--text", path,
                        "is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8");
    }
    if (lost > 0) notes_.push_back("Bytes that are not text, skipped: " + std::to_string(lost));
    const std::u32string text = as_one_line(all);
    if (text.size() < fewest_characters) {
      const std::string size = all.empty() ? "is empty" : "is too short";
      throw usage_error("--text", path,
                        size + "; give a file with at least " + std::to_string(fewest_characters) +
                            " characters of text");
    }
    tokenize(text + U' ');  // Pieces wrap around the end, so a space must part it from the start.
  }

  [[nodiscard]] int size() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] int vocabulary() const { return static_cast<int>(spellings_.size()); }
  [[nodiscard]] const std::string& spelling(token id) const {
    return spellings_.at(static_cast<std::size_t>(id));
  }
  /// What was left out of the file.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  /// A piece from anywhere, of `length` tokens plus up to `longest_word` that finish its last word.
  [[nodiscard]] std::vector<token> piece(random_bits& random, int length) const {
    const int first = nearby_space(random_between(random, 0, size() - 1)) + 1;
    const int last = nearby_space(first + length);
    std::vector<token> taken;
    for (int place = first; place < last; ++place) taken.push_back(at(place));
    return taken;
  }

  static constexpr int longest_word = 7;

 private:
  static constexpr std::size_t fewest_characters = 10;
  // These two bound the time and the memory, whatever the file.
  static constexpr std::size_t most_bytes = 1 << 20;
  static constexpr std::size_t largest_alphabet = 300;

  std::u32string read_start(const std::string& path) {
    std::string bytes(most_bytes, '\0');
    std::ifstream file(path, std::ios::binary);
    file.read(bytes.data(), most_bytes);
    if (!file.is_open() || file.bad()) {
      const std::string reason = std::generic_category().message(errno);
      throw usage_error("--text", path,
                        "cannot be read (" + reason + "); give a readable text file");
    }
    bytes.resize(static_cast<std::size_t>(file.gcount()));
    std::u32string characters = decode(bytes);
    if (file.peek() != std::ifstream::traits_type::eof()) {
      characters.resize(characters.size() - 3);  // The cut may have split a character.
      notes_.emplace_back("Only the first MiB of the file is used");
    }
    return characters;
  }

  /// Single spaces between words, and nothing that is unsafe to print.
  static std::u32string as_one_line(const std::u32string& all) {
    std::u32string line;
    for (const char32_t code : all) {
      if (is_space(code)) {
        if (!line.empty() && line.back() != U' ') line += U' ';
      } else if (!is_control(code)) {
        line += code;
      }
    }
    if (line.ends_with(U' ')) line.pop_back();
    return line;
  }

  void tokenize(const std::u32string& text) {
    std::map<char32_t, int> uses;
    std::u32string alphabet;
    for (const char32_t code : text) {
      if (uses[code]++ == 0) alphabet += code;
    }
    if (alphabet.size() > largest_alphabet) {
      std::ranges::sort(alphabet, {}, [&](char32_t code) { return std::pair(-uses[code], code); });
      notes_.push_back("Only the " + std::to_string(largest_alphabet) + " most common of " +
                       std::to_string(alphabet.size()) + " different characters are used");
      alphabet.resize(largest_alphabet);
    }
    std::map<char32_t, token> ids;
    for (const char32_t code : alphabet) {
      ids[code] = vocabulary();
      spellings_.push_back(to_utf8(code));
    }
    for (const char32_t code : text) {
      if (ids.contains(code)) tokens_.push_back(ids[code]);
    }
  }

  [[nodiscard]] token at(int place) const {
    return tokens_[static_cast<std::size_t>(place % size())];
  }

  /// The next space, or `place` itself if none is near, as in scripts that use no spaces.
  [[nodiscard]] int nearby_space(int place) const {
    for (int next = place; next <= place + longest_word; ++next) {
      if (spelling(at(next)) == " ") return next;
    }
    return place;
  }

  std::vector<token> tokens_;
  std::vector<std::string> spellings_ = {""};  // By token, from `end_token`.
  std::vector<std::string> notes_;
};

}  // namespace ppo
