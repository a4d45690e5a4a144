#pragma once

#include <cmath>
#include <stdexcept>
#include <string>

inline void expect(const char* what, double actual, double expected) {
  if (std::abs(actual - expected) < 1e-5) return;
  throw std::runtime_error(what + (" is " + std::to_string(actual)) + ", not " +
                           std::to_string(expected));
}
