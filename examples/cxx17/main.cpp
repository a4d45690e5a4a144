// A trainer that is built as C++17, with -Ofast and without exceptions.
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "step.hpp"

#if __cplusplus != 201703L || !defined(__FAST_MATH__) || defined(__cpp_exceptions)
#error "this file shows nothing unless it is built with -std=c++17 -Ofast -fno-exceptions"
#endif

int main() {
  float rewards[] = {0, 0, 4, 0};
  const std::uint32_t not_a_number = 0x7fc00000;  // Padding may hold anything.
  std::memcpy(&rewards[3], &not_a_number, sizeof not_a_number);
  const float values[] = {0, 0, 0, 0};
  const bool mask[] = {true, true, true, false};
  float advantages[4] = {};
  const rollouts batch = {1, 4, rewards, values, mask, advantages};

  if (!estimate_advantages(batch, 0.5).empty()) return 1;
  for (const float advantage : advantages) std::printf("%.4f ", advantage);
  std::printf("\nWith gamma = 2: %s\n", estimate_advantages(batch, 2).c_str());
  return 0;
}
