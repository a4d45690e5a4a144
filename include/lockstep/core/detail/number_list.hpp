// `integer_list`: an argument that takes a braced list or any range of integers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "lockstep/core/scalar.hpp"

namespace lockstep::detail {

/// Whole numbers as an argument: `{1, 0, 2}`, or any range of them. It keeps a copy.
class number_list : public std::vector<std::int64_t> {
 public:
  number_list() = default;

  number_list(std::initializer_list<integer> given) : vector(given.begin(), given.end()) {}

  template <class Range>
    requires requires(const Range& given) { integer(*std::begin(given)); }
  number_list(const Range& given) {
    for (const auto& each : given) push_back(integer(each));
  }
};

}  // namespace lockstep::detail
