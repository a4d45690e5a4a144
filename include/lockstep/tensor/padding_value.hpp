// How callers say what pads a row, and where.
#pragma once

#include "lockstep/tensor/detail/element_field.hpp"

namespace lockstep {

/// Where padding goes.
enum class side : bool { right, left };

/// Any number, to become an element of the operand's type. It keeps every int64 and double. The
/// call refuses one that an integer type or a float8 cannot hold exactly. It is a complex number's
/// real part.
using element_value = detail::element_field;

}  // namespace lockstep
