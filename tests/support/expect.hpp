// What tests share that needs no doctest.
#pragma once

#include <cstdint>
#include <lockstep/core/detail/text.hpp>
#include <stdexcept>
#include <vector>

#include "support/backend.hpp"

namespace ls = lockstep;
namespace ax = ls::axis;

using std::int64_t;
using numbers = std::vector<double>;

/// For code on a rank's thread or process, where doctest cannot report: the `run` function throws.
#define EXPECT(...) \
  ((__VA_ARGS__)    \
       ? void()     \
       : throw std::logic_error(ls::detail::text(__FILE__, ":", __LINE__, ": ", #__VA_ARGS__)))

template <class T = float>
using per_token = owned<T, ax::batch, ax::seq>;
template <class T = float>
using flat = owned<T, ax::flat>;

template <class Tensor>
Tensor filled(Tensor tensor, const numbers& values) {
  EXPECT(std::ssize(values) == tensor.size());
  auto* next = tensor.data();
  for (const double value : values) *next++ = static_cast<typename Tensor::element_type>(value);
  return tensor;
}

template <class T = float>
per_token<T> rows_of(int64_t rows, const numbers& values) {
  return filled(per_token<T>(rows, std::ssize(values) / rows), values);
}

template <class T = float>
flat<T> flat_of(const numbers& values) {
  return filled(flat<T>(values.size()), values);
}

template <class Tensor>
numbers values_of(const Tensor& tensor) {
  return numbers(tensor.begin(), tensor.end());
}
