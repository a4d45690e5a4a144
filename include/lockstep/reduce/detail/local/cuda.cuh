// The local work of collectives on CUDA: copying, filling and allocating. See cpu.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "lockstep/exec/detail/cuda/convert.cuh"
#include "lockstep/pack/detail/pack/cuda.cuh"
#include "lockstep/reduce/detail/local/cpu.hpp"

namespace lockstep::detail {

inline device_context device_context_of(cuda_engine& engine) noexcept {
  return {memory_space::device, &engine};
}

inline reduction reduction_for(const cuda_engine& /*engine*/, dtype type, op how) noexcept {
  return {type, how};
}

/// When it writes `flat`, it also zeroes the bytes up to the next multiple of 16. A workspace has
/// room for those.
template <on_cuda Engine>
void move_flat(const call_info& call, Engine& engine, const any_view& values, direction way,
               std::byte* flat) {
  if (values.size() == 0) return;
  engine.probe()(call, "an operand", values);
  pack_one(call, engine, values, values.type(), {way, flat});
}

template <on_cuda Engine>
void copy_bytes(const call_info& call, Engine& engine, region to, const std::byte* from) {
  engine.stream.copy(call, to.data, from, to_size(to.bytes));
}

template <on_cuda Engine>
void fill_elements(const call_info& call, Engine& engine, region to, dtype type,
                   std::byte* element) {
  const dtype part = part_type(type);
  conversion code{conversion::rule::constant, part, part, 1, is_complex(type) ? 2 : 1};
  std::memcpy(&code.bits, element, to_size(size_of(part)));
  convert_elements(call, engine, code, to.data, nullptr, to.bytes / size_of(part));
}

template <on_cuda Engine>
void convert_to_zero_or_one(const call_info& call, Engine& engine, region values, dtype type) {
  convert_elements(call, engine, {conversion::rule::nonzero, type, type}, values.data, values.data,
                   values.bytes / size_of(type));
}

template <on_cuda Engine>
std::shared_ptr<std::byte> allocate_result(const call_info& call, Engine& engine,
                                           std::int64_t bytes) {
  return allocate_on(call, engine.stream, std::max<std::int64_t>(bytes, 1));
}

}  // namespace lockstep::detail
