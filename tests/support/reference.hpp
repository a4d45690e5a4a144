// The textbook formulas in double precision, as plain loops. They share no code with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "support/check.hpp"

namespace reference {

/// The derivative of `function` in each element, by central differences.
inline numbers gradient(const std::function<double(const numbers&)>& function, numbers at,
                        double step = 1e-6) {
  numbers slopes;
  for (double& x : at) {
    const double kept = x;
    x = kept + step;
    const double above = function(at);
    x = kept - step;
    slopes.push_back((above - function(at)) / (2 * step));
    x = kept;
  }
  return slopes;
}

struct softmax {
  numbers logprobs;
  double entropy = 0;
  double logsumexp = 0;

  softmax(const numbers& logits, double temperature) {
    const double top = *std::ranges::max_element(logits);
    double total = 0;
    for (const double z : logits) total += std::exp((z - top) / temperature);
    logsumexp = top / temperature + std::log(total);
    for (const double z : logits) {
      logprobs.push_back((z - top) / temperature - std::log(total));
      if (std::isfinite(z)) entropy -= std::exp(logprobs.back()) * logprobs.back();
    }
  }
};

inline numbers live_values(const numbers& values, const numbers& mask) {
  numbers live;
  for (std::size_t i = 0; i < mask.size(); ++i) {
    if (mask[i] != 0) live.push_back(values[i]);
  }
  return live;
}

inline numbers zeroed_where_masked(numbers values, const numbers& mask) {
  for (std::size_t i = 0; i < mask.size(); ++i) values[i] = mask[i] != 0 ? values[i] : 0;
  return values;
}

inline double sum(const numbers& values) {
  long double total = 0;
  for (const double value : values) total += value;
  return static_cast<double>(total);
}

inline double mean(const numbers& values) {
  return values.empty() ? 0 : sum(values) / static_cast<double>(values.size());
}

inline double variance(numbers values, bool unbiased) {
  const double centre = mean(values);
  for (double& value : values) value = (value - centre) * (value - centre);
  return values.size() < 2 ? 0
                           : sum(values) / static_cast<double>(values.size() - (unbiased ? 1 : 0));
}

/// Row `row` of `width` values.
inline numbers row_of(const numbers& values, int64_t row, int64_t width) {
  return {values.begin() + row * width, values.begin() + (row + 1) * width};
}

/// `formula(i)` for each of `count` tokens.
inline numbers each(std::size_t count, const std::function<double(std::size_t)>& formula) {
  numbers values;
  values.reserve(count);
  for (std::size_t i = 0; i < count; ++i) values.push_back(formula(i));
  return values;
}

}  // namespace reference
