// A pretrained GPT-2's sizes and tokens, as prepare.py describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace grpo {

using token = std::int64_t;

struct pretrained {
  explicit pretrained(const std::filesystem::path& prepared) : folder(prepared / "source") {
    std::ifstream file(prepared / "gpt2.txt");
    description.assign(std::istreambuf_iterator<char>(file), {});
    std::istringstream lines(description);
    std::string line;
    lines >> line >> layers >> heads >> width >> positions >> vocabulary >> inner_width >>
        end_token >> epsilon;
    const bool has_sizes = line == "grpo-1" && std::getline(lines, line);
    while (has_sizes && std::getline(lines, line)) {
      std::string& bytes = spellings.emplace_back();
      for (std::size_t i = 0; i < line.size(); i += 2)
        bytes += static_cast<char>(std::stoi(line.substr(i, 2), nullptr, 16));
    }
    if (!has_sizes || std::ssize(spellings) != vocabulary)
      throw std::invalid_argument(prepared.string() + " is damaged; remove it, and run again");
  }

  /// Takes the longest token that fits, again and again. For common words that is what GPT-2's own
  /// tokenizer gives.
  [[nodiscard]] std::vector<token> encode(std::string_view text) const {
    std::vector<token> tokens;
    while (!text.empty()) {
      token best = 0;
      std::size_t length = 0;
      for (std::size_t i = 0; i < spellings.size(); ++i) {
        if (spellings[i].size() <= length || !text.starts_with(spellings[i])) continue;
        best = static_cast<token>(i);
        length = spellings[i].size();
      }
      if (length == 0) {
        throw std::invalid_argument("--model has no token for the start of '" + std::string(text) +
                                    "'; give one with a byte-level tokenizer");
      }
      tokens.push_back(best);
      text.remove_prefix(length);
    }
    return tokens;
  }

  /// The text before the first end token.
  [[nodiscard]] std::string decode(std::span<const token> tokens) const {
    std::string text;
    for (const token next : tokens) {
      if (next == end_token) break;
      text += spellings.at(static_cast<std::size_t>(next));
    }
    return text;
  }

  std::filesystem::path folder;  ///< With the weights, the configuration and the tokenizer.
  std::string description;       ///< The file from which the rest is read.
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t positions = 0;
  std::int64_t vocabulary = 0;
  std::int64_t inner_width = 0;
  token end_token = 0;
  double epsilon = 0;
  std::vector<std::string> spellings;
};

}  // namespace grpo
