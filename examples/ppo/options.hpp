// The command line.
#pragma once

#include <charconv>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#ifndef PPO_DEFAULT_TEXT
#define PPO_DEFAULT_TEXT "README.md"
#endif

namespace ppo {

inline constexpr const char* usage =
    R"(Fits a small language model to a text, then teaches it by PPO to end its lines at one width.

Usage: ppo [--text FILE] [--ranks N] [--steps N] [--fit-steps N] [--seed N]

  --text FILE     text in any language, as UTF-8 or UTF-16 (default: lockstep's README)
  --ranks N       processes, from 1 to 64 (default: 2)
  --steps N       PPO steps (default: 500)
  --fit-steps N   steps of fitting before PPO (default: 1500)
  --seed N        the same seed and flags give the same output (default: 1)
  --help          show this
)";

struct options {
  std::string text = PPO_DEFAULT_TEXT;
  int ranks = 2;
  int steps = 500;
  int fit_steps = 1500;
  std::uint32_t seed = 1;
  bool help = false;
};

/// A fault in the command line, or in the file that it names.
struct usage_error : std::runtime_error {
  usage_error(const std::string& flag, const std::string& value, const std::string& complaint)
      : std::runtime_error(flag + " '" + value + "' " + complaint) {}
};

template <class Number>
Number parse_number(const std::string& flag, const std::string& value, Number least, Number most) {
  Number number = 0;
  const char* const end = value.data() + value.size();
  const auto [stop, fault] = std::from_chars(value.data(), end, number);
  if (fault == std::errc{} && stop == end && number >= least && number <= most) return number;
  throw usage_error(flag, value,
                    "is not allowed; give a whole number from " + std::to_string(least) + " to " +
                        std::to_string(most));
}

/// Takes both `--flag value` and `--flag=value`.
inline options parse_options(const std::vector<std::string>& words) {
  constexpr int most_steps = 1'000'000;
  options chosen;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    const auto value = [&] {
      if (equals != std::string::npos) return word->substr(equals + 1);
      if (word + 1 != words.end() && !(word + 1)->starts_with("--")) return *++word;
      throw usage_error("argument", flag, "has no value; put one after it");
    };
    if (flag == "--text") {
      chosen.text = value();
    } else if (flag == "--ranks") {
      chosen.ranks = parse_number(flag, value(), 1, 64);
    } else if (flag == "--steps") {
      chosen.steps = parse_number(flag, value(), 1, most_steps);
    } else if (flag == "--fit-steps") {
      chosen.fit_steps = parse_number(flag, value(), 1, most_steps);
    } else if (flag == "--seed") {
      chosen.seed = parse_number<std::uint32_t>(flag, value(), 0, UINT32_MAX);
    } else if (flag == "--help" || flag == "-h") {
      chosen.help = true;
    } else {
      throw usage_error("argument", *word,
                        "is unknown; use --text, --ranks, --steps, --fit-steps, --seed or --help");
    }
  }
  return chosen;
}

}  // namespace ppo
