// What the model is to learn: to go on from the start of a review in cheerful words.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "pretrained.hpp"

namespace grpo {

// None of these depends on the number of ranks, so more ranks share the same work.
inline constexpr std::int64_t groups_per_step = 6;  ///< Each has one prompt.
inline constexpr std::int64_t group_size = 8;       ///< Responses to that prompt.
inline constexpr std::int64_t response_length = 12;
inline constexpr double temperature = 0.7;

inline constexpr auto prompts = std::to_array<std::string_view>(
    {"This movie was", "I thought the book was", "The food here is", "Our hotel room was",
     "The new album is", "My day was", "The acting is", "I found the game", "The service was",
     "Overall, the show is", "The story is", "Our trip was"});

inline constexpr auto cheerful_words = std::to_array<std::string_view>(
    {"amazing",   "awesome",    "beautiful",   "best",      "brilliant", "cool",
     "delicious", "enjoy",      "enjoyed",     "excellent", "exciting",  "fantastic",
     "favorite",  "fun",        "funny",       "good",      "gorgeous",  "great",
     "happy",     "incredible", "interesting", "love",      "loved",     "lovely",
     "nice",      "perfect",    "pleasant",    "stunning",  "sweet",     "wonderful"});

/// A half for each cheerful word, up to 1. A word counts once, so repeating it does not pay.
inline float reward(const std::string& response) {
  std::set<std::string> found;
  std::string word;
  for (const char letter : response + ' ') {
    const auto lower = static_cast<char>(letter | 0x20);
    if (lower >= 'a' && lower <= 'z') {
      word += lower;
      continue;
    }
    if (std::ranges::count(cheerful_words, word) > 0) found.insert(word);
    word.clear();
  }
  return std::min(static_cast<float>(found.size()) / 2, 1.0F);
}

/// The prompts in a model's tokens. Groups are numbered through the whole run and take them in
/// turn, so a checkpoint needs only its step to know where in the data it is.
class task {
 public:
  explicit task(const pretrained& model) {
    for (const std::string_view prompt : prompts) {
      const auto needed = std::ssize(encoded_.emplace_back(model.encode(prompt))) + response_length;
      if (needed <= model.positions) continue;
      throw std::invalid_argument("--model has " + std::to_string(model.positions) +
                                  " positions, and a prompt with its response needs " +
                                  std::to_string(needed) + "; give one with more");
    }
  }

  [[nodiscard]] const std::vector<token>& prompt_of(std::int64_t group) const {
    return encoded_[static_cast<std::size_t>(group) % encoded_.size()];
  }

 private:
  std::vector<std::vector<token>> encoded_;
};

}  // namespace grpo
