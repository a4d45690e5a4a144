// The types of a collective's operands.
//
// Each takes what `any_input` or `any_output` takes. On the host it also takes a contiguous range,
// such as a `std::vector` or a `std::span`, as `as_view<axis::flat>` would.
#pragma once

#include "lockstep/reduce/detail/range_field.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// It is only read.
template <class Space>
using collective_input = detail::range_field<any_input<Space>>;

/// It is written, and may be read first.
template <class Space>
using collective_output = detail::range_field<any_output<Space>>;

}  // namespace lockstep
