// The local work of collectives on the CPU: copying, filling and allocating. Besides these,
// collectives touch operands only through `copy_slots`, so another engine needs only overloads of
// these to serve them all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/reduce/detail/local/combine.hpp"

namespace lockstep::detail {

inline namespace LOCKSTEP_BUILD {

inline device_context device_context_of(const cpu_engine& /*engine*/) noexcept {
  return {memory_space::host};
}

LOCKSTEP_LAZY
reduction reduction_for(const cpu_engine& engine, dtype type, op how) noexcept {
  return {type, how, combine<>, engine.level()};
}

/// Copies between a view and its elements in row-major order at `flat`.
LOCKSTEP_LAZY
void move_flat(const call_info& /*call*/, cpu_engine& engine, const any_view& values, direction way,
               std::byte* flat) noexcept {
  copy_flat(engine.level(), values, way, {flat, values.type()});
}

/// `to` and `from` do not overlap. With a device's engine, either may be in host memory.
inline void copy_bytes(const call_info& /*call*/, cpu_engine& /*engine*/, region to,
                       const std::byte* from) noexcept {
  std::memcpy(to.data, from, to_size(to.bytes));
}

/// Fills `to` with copies of one element, which is in host memory and has no imaginary part.
LOCKSTEP_LAZY
void fill_elements(const call_info& /*call*/, cpu_engine& engine, region to, dtype type,
                   std::byte* element) noexcept {
  copy_run(engine.level(), {to.data, type}, {element, type, 0}, to.bytes / size_of(type));
}

/// Replaces each element that is not zero by 1, as a logical reduction over one rank does.
LOCKSTEP_LAZY
void convert_to_zero_or_one(const call_info& /*call*/, cpu_engine& engine, region values,
                            dtype type) noexcept {
  const std::byte* const twice[] = {values.data, values.data};
  combine(reduction_for(engine, type, op::logical_or), values.data, {twice, 2}, values.bytes);
}

/// Memory for a result that the caller will own.
LOCKSTEP_LAZY
std::shared_ptr<std::byte> allocate_result(const call_info& call, cpu_engine& /*engine*/,
                                           std::int64_t bytes) {
  const auto memory = std::make_shared<aligned_memory>(call, bytes);
  return {memory, memory->data()};
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
