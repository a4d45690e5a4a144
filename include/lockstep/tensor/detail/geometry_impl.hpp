// The definitions of tensor/detail/geometry.hpp.
#pragma once

#include <utility>

#include "lockstep/tensor/detail/geometry.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
std::string describe_shape(extent_span extents, const char* const* names) {
  std::string out = "(";
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (i > 0) out += ", ";
    if (names != nullptr && *names[i] != '\0') out += text(names[i], "=");
    out += text(extents[i]);
  }
  return out + ")";
}

LOCKSTEP_LAZY_DEFINITION
std::int64_t row_major_strides(const call_info& call, extent_span extents, std::int64_t* strides) {
  std::int64_t step = 1;
  bool empty = false;
  for (std::size_t i = extents.size(); i-- > 0;) {
    if (extents[i] < 0) {
      call.refuse_shape("the shape", describe_shape(extents), "extents must be", "0 or more",
                        "look for a subtraction that went below zero");
    }
    strides[i] = step;
    empty = empty || extents[i] == 0;
    if (extents[i] > 0) step = checked_multiply(call, step, extents[i]);
  }
  return empty ? 0 : step;
}

LOCKSTEP_LAZY_DEFINITION
void require_addressable(const call_info& call, const void* data, dtype type, extent_span extents,
                         const std::int64_t* strides) {
  std::int64_t row_major[max_rank];
  const std::int64_t count = row_major_strides(call, extents, row_major);
  std::int64_t reach = 1;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (strides[i] < 0) {
      call.refuse_shape("the list of strides", describe_shape({strides, extents.size()}),
                        "strides must be", "0 or more", "copy a reversed array first");
    }
    if (count > 0)
      reach = checked_add(call, reach, checked_multiply(call, extents[i] - 1, strides[i]));
  }
  checked_multiply(call, reach > count ? reach : count, size_of(type));
  if (count == 0) return;
  if (data == nullptr) {
    call.refuse("data", "null", text("the shape ", describe_shape(extents), " needs memory"));
  }
  const std::int64_t alignment = size_of(part_type(type));
  if (const auto past = reinterpret_cast<std::uintptr_t>(data) % to_size(alignment); past != 0) {
    call.refuse("data", text("misaligned by ", past),
                text(name_of(type), " needs an address that is a multiple of ", alignment,
                     "; copy the tensor to aligned memory"));
  }
}

LOCKSTEP_LAZY_DEFINITION
void refuse_coordinate(call_site site, const char* axis_name, std::int64_t value,
                       std::int64_t bound) {
  auto made = call_info{"view", site}.make<index_error>(text("index ", value, " is outside axis '",
                                                             axis_name, "' of extent ", bound,
                                                             "; give one in [0, ", bound, ")"));
  made.table = axis_name;
  made.value = value;
  made.bound = bound;
  throw std::move(made);
}

LOCKSTEP_LAZY_DEFINITION
void refuse_slice(call_site site, const char* axis_name, std::int64_t begin, std::int64_t end,
                  std::int64_t extent) {
  call_info{"slice", site}.refuse_shape(
      "the range", text("[", begin, ", ", end, ")"), text("axis '", axis_name, "' spans"),
      text("[0, ", extent, ")"), "give a begin and an end within it");
}

LOCKSTEP_LAZY_DEFINITION
void refuse_fixed_extent(const call_info& call, const char* axis_name, std::int64_t given,
                         std::int64_t fixed) {
  call.refuse_shape(text("the extent of axis '", axis_name, "'"), text(given),
                    "its type fixes it at", text(fixed), "use the axis without axis::fixed");
}

}  // namespace lockstep::detail
