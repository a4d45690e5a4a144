// The command line. `run --help` describes it.
#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace grpo {

struct options {
  std::filesystem::path prepared;  ///< The folder that prepare.py has made.
  std::filesystem::path out;
  std::optional<int> ranks;  ///< Without it, a launcher decides.
  int rollout_workers = 0;
  int steps = 20;
  int save_every = 5;
  std::uint64_t seed = 1;
  double learning_rate = 1e-4;
  bool trace = false;
};

template <class Number>
Number parse_number(const std::string& flag, const std::string& value, Number least, Number most) {
  Number number = 0;
  const char* const end = value.data() + value.size();
  const auto [stop, fault] = std::from_chars(value.data(), end, number);
  if (fault == std::errc{} && stop == end && number >= least && number <= most) return number;
  std::ostringstream message;
  message << flag << " '" << value << "' is not allowed; give a "
          << (std::is_integral_v<Number> ? "whole " : "") << "number from " << least << " to "
          << most;
  throw std::invalid_argument(message.str());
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
      throw std::invalid_argument("argument '" + flag + "' has no value; put one after it");
    };
    if (flag == "--prepared") {
      chosen.prepared = value();
    } else if (flag == "--out") {
      chosen.out = value();
    } else if (flag == "--ranks") {
      chosen.ranks = parse_number(flag, value(), 1, 64);
    } else if (flag == "--rollout-workers") {
      chosen.rollout_workers = parse_number(flag, value(), 0, 64);
    } else if (flag == "--steps") {
      chosen.steps = parse_number(flag, value(), 1, most_steps);
    } else if (flag == "--save-every") {
      chosen.save_every = parse_number(flag, value(), 1, most_steps);
    } else if (flag == "--seed") {
      chosen.seed = parse_number<std::uint64_t>(flag, value(), 0, UINT64_MAX);
    } else if (flag == "--learning-rate") {
      chosen.learning_rate = parse_number(flag, value(), 0.0, 1.0);
    } else if (*word == "--trace") {
      chosen.trace = true;
    } else {
      throw std::invalid_argument("argument '" + *word + "' is unknown; see run --help");
    }
  }
  if (chosen.prepared.empty())
    throw std::invalid_argument("--prepared is missing; start this program by examples/grpo/run");
  if (chosen.out.empty())
    throw std::invalid_argument("--out is missing; name a folder for the model");
  return chosen;
}

}  // namespace grpo
