// The trainer's own interface to lockstep: C++17, with no lockstep type and no exception.
#pragma once

#include <string>

/// Row-major arrays of `rows` x `length`.
struct rollouts {
  int rows;
  int length;
  const float* rewards;
  const float* values;
  const bool* mask;
  float* advantages;
};

/// Writes the whitened advantages of GAE. Returns "", or the message of lockstep's error.
std::string estimate_advantages(const rollouts& batch, double gamma);
