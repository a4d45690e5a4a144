// Right-padded rows that are half to wholly full, with a float mask.
#pragma once

#include "harness.hpp"

struct rollouts {
  per_token<> mask;
  int64_t live = 0;

  rollouts(int64_t rows, int64_t steps) : mask(rows, steps) {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = std::uniform_int_distribution<int64_t>(steps / 2, steps)(generator());
      std::fill_n(&mask(row, 0), length, 1.0F);
      live += length;
    }
  }

  [[nodiscard]] per_token<> random(float deviation = 1, float mean = 0) const {
    return normal(per_token<>(mask.extents()), deviation, mean);
  }

  [[nodiscard]] per_token<> near(const per_token<>& centres) const {
    per_token<> moved = random(0.2F);
    std::transform(moved.begin(), moved.end(), centres.begin(), moved.begin(), std::plus<>());
    return moved;
  }

  /// The mask and the outputs count whole, the inputs only where they are live.
  [[nodiscard]] work moving(int inputs, int outputs) const {
    return {4 * (mask.size() + inputs * live), 4 * mask.size() * outputs};
  }
};
