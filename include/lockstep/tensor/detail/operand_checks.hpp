// The run-time checks of one operand: its memory space, dtype and whether it can be written.
#pragma once

#include <string_view>

#include "lockstep/tensor/detail/field.hpp"
#include "lockstep/tensor/detail/overlap.hpp"

namespace lockstep::detail {

constexpr std::string_view allowed_types(holds kind) noexcept {
  constexpr std::string_view names[] = {"any type",
                                        "f32, bf16 or f16",
                                        "f32",
                                        "f64",
                                        "bool, uint8, int32, int64 or f32",
                                        "int32 or int64",
                                        "uint16, uint32, int32 or int64"};
  return names[static_cast<int>(kind)];
}

/// The run-time half of a field's checks on its elements.
LOCKSTEP_LAZY
void require_usable(const call_info& call, std::string_view name, const any_view& values,
                    demands demanded) {
  if (values.space() != demanded.space) {
    const bool on_host = values.space() == memory_space::host;
    call.refuse(name, on_host ? "in host memory" : "in device memory",
                on_host ? "this executor needs device memory" : "this executor needs host memory");
  }
  if (!allows(demanded.kind, values.type())) {
    call.refuse(name, name_of(values.type()), text("convert it to ", allowed_types(demanded.kind)));
  }
  if (demanded.usage == use::read) return;
  if (!values.is_writable() && values.size() > 0) {
    call.refuse(name, "read-only", "it is written, so pass memory that can be");
  }
  if (repeats_elements(values)) {
    call.refuse(name, text("a view with strides ", describe_shape(values.strides())),
                "it is written, so no two of its elements may share memory");
  }
}

/// Whether `require_usable` would pass, for callers that must first build a name.
inline bool is_usable(const any_view& values, demands demanded) {
  return values.space() == demanded.space && allows(demanded.kind, values.type()) &&
         (demanded.usage == use::read || (values.is_writable() && !repeats_elements(values)));
}

/// Checks one operand that has any shape, and returns it.
template <class Field>
const any_view& usable(const call_info& call, const char* name, const Field& argument) {
  require_usable(call, name, argument.values, Field::demanded);
  return argument.values;
}

[[noreturn]] LOCKSTEP_COLD void refuse_overlap(const call_info& call, std::string_view written,
                                               std::string_view other) {
  call.refuse(written, text("in memory that overlaps ", other), "give it memory of its own");
}

}  // namespace lockstep::detail
