// The types of the fields in argument structs that are neither tensors nor scalars.
#pragma once

#include <cstddef>

#include "lockstep/core/detail/number_list.hpp"
#include "lockstep/core/detail/required.hpp"

namespace lockstep {

/// Whole numbers: `{1, 0, 2}`, or any range of them. It is a `std::vector<std::int64_t>`, and so
/// keeps a copy.
using integer_list = detail::number_list;

/// A `T` that a caller cannot leave out. A list of `Item` may be given in braces.
template <class T, class Item = std::nullptr_t>
using required_argument = detail::required<T, Item>;

}  // namespace lockstep
