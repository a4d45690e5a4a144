// `axis_selector`: an argument that names an axis by its index or its tag.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "lockstep/core/scalar.hpp"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep::detail {

/// Identifies an axis tag at run time: each tag has its name at an address of its own.
using axis_id = const char* const*;

/// An axis given by its tag or by its index; -1 is the last.
struct axis_field {
  template <std::integral Index>
  axis_field(Index given) noexcept : index(integer(given)) {}

  template <class Axis>
    requires std::is_empty_v<Axis>
  axis_field(Axis /*tag*/) noexcept : tag(&axis_traits<Axis>::name) {}

  std::int64_t index = 0;
  axis_id tag = nullptr;
};

/// An operand with the tags of its axes. They are null for an `any_view`.
struct tagged_view {
  any_view values;
  axis_id tags[max_rank];
};

}  // namespace lockstep::detail
