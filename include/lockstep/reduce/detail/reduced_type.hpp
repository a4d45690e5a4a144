// Which dtypes have which reductions.
#pragma once

#include <string_view>

#include "lockstep/comm/op.hpp"
#include "lockstep/core/detail/call_info.hpp"
#include "lockstep/core/dtype.hpp"

namespace lockstep::detail {

constexpr bool has_reduction(dtype type, op how) noexcept {
  return is_number(type) || (is_complex(type) && (how == op::sum || how == op::mean));
}

LOCKSTEP_LAZY
[[noreturn]] LOCKSTEP_COLD void refuse_reduction(const call_info& call, std::string_view name,
                                                 dtype type, op how) {
  if (is_complex(type))
    call.refuse("op", name_of(how), text(name, " is ", name_of(type), ", so give sum or mean"));
  call.refuse(name, name_of(type),
              text("that type can be moved but not reduced, so convert it to ",
                   type == dtype::byte ? "uint8" : "bf16 or f32"));
}

/// The type as which a data plane reduces the operand `name`. Complex numbers add part by part.
inline dtype reduced_type(const call_info& call, std::string_view name, dtype type, op how) {
  if (!has_reduction(type, how)) refuse_reduction(call, name, type, how);
  return part_type(type);
}

}  // namespace lockstep::detail
