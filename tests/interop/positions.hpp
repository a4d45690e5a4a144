// The real call that each adapter's test makes.
#pragma once

#include <algorithm>
#include <array>
#include <lockstep/embed/position_ids.hpp>
#include <vector>

#include "support/check.hpp"

/// Two rows of three, and the positions of their tokens.
inline constexpr std::array row_major_mask = {0, 1, 1, 1, 0, 1};
inline constexpr std::array row_major_positions = {0, 0, 1, 0, 0, 1};
inline constexpr std::array column_major_positions = {0, 0, 0, 0, 1, 1};

inline void number_tokens(const ls::position_ids_args<>& args) {
  ls::cpu_executor exec({.threads = 1});
  ls::position_ids(exec, args);
}

template <class View>
std::vector<int64_t> extents_and_strides(const View& view) {
  std::vector<int64_t> all(view.extents().begin(), view.extents().end());
  for (const int64_t stride : view.strides()) all.push_back(stride);
  return all;
}

#define CHECK_LAYOUT(view, ...) \
  CHECK(extents_and_strides(view) == std::vector<int64_t>{__VA_ARGS__})
