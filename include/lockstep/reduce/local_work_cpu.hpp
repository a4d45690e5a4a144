// What collectives do on their own rank, on the CPU. They touch operands in no other way, besides
// `move_slots` and the engine's workspaces; so an engine with these overloads can serve them all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "lockstep/exec/cpu_engine.hpp"
#include "lockstep/reduce/combine_cpu.hpp"

namespace lockstep::detail {

/// Where an engine's memory is, and on a device the engine itself, whose stream orders its work.
struct placement {
  memory_space space;
  void* stream = nullptr;
};

inline namespace LOCKSTEP_BUILD {

inline placement placement_of(const cpu_engine& /*engine*/) noexcept {
  return {memory_space::host};
}

template <class = void>
reduction reduction_for(const cpu_engine& engine, dtype type, op how) noexcept {
  return {type, how, combine<>, engine.level()};
}

/// Copies between a view and its elements in row-major order at `flat`.
template <class = void>
void move_flat(const context& /*call*/, cpu_engine& engine, const any_view& values, direction way,
               std::byte* flat) noexcept {
  copy_flat(engine.level(), values, way, {flat, values.type()});
}

/// The two do not overlap. On a device, either may be in host memory instead.
inline void copy_bytes(const context& /*call*/, cpu_engine& /*engine*/, region to,
                       const std::byte* from) noexcept {
  std::memcpy(to.data, from, to_size(to.bytes));
}

/// Repeats one element, which is in host memory.
template <class = void>
void fill_elements(const context& /*call*/, cpu_engine& engine, region to, dtype type,
                   std::byte* element) noexcept {
  copy_run(engine.level(), {to.data, type}, {element, type, 0}, to.bytes / size_of(type));
}

/// Replaces each element that is not zero by 1, as a logical reduction over one rank does.
template <class = void>
void make_truth_values(const context& /*call*/, cpu_engine& engine, region values,
                       dtype type) noexcept {
  const std::byte* const twice[] = {values.data, values.data};
  combine(reduction_for(engine, type, op::logical_or), values.data, twice, values.bytes);
}

/// Memory for a result that the caller will own.
inline std::shared_ptr<std::byte> allocate_result(const context& call, cpu_engine& /*engine*/,
                                                  std::int64_t bytes) {
  const auto memory = std::make_shared<aligned_memory>(call, bytes);
  return {memory, memory->data()};
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
