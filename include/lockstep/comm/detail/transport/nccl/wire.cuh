// What NCCL is given: its own types and reductions, at addresses and lengths that are multiples of
// 16 bytes. NCCL 2.18 and 2.19 fault on a bf16 reduction of any other length.
#pragma once

#include <nccl.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/transport/transport.hpp"
#include "lockstep/exec/detail/cuda/recode.cuh"
#include "lockstep/pack/layout.hpp"

namespace lockstep::detail {

constexpr std::int64_t padded(std::int64_t bytes) noexcept {
  return ceil_div(bytes, slot_alignment) * slot_alignment;
}

inline bool suits_nccl(const std::byte* data, std::int64_t bytes) noexcept {
  return bytes == padded(bytes) && reinterpret_cast<std::uintptr_t>(data) % slot_alignment == 0;
}

inline bool suits_nccl(region part) noexcept { return suits_nccl(part.data, part.bytes); }

/// One of lockstep's reductions as one of NCCL's, between two recodings. It never uses `ncclAvg`,
/// which rounds 1/n to the element type, and in some versions skips the last elements.
class wire_reduction {
 public:
  wire_reduction(const reduction& how, int ranks, bool widens) : type_(how.type) {
    const bool compares = how.op == op::min || how.op == op::max;
    const bool is_short = size_of(type_) == 2;
    if (is_logical(how.op) || type_ == dtype::boolean) {
      const bool any = how.op == op::logical_or || how.op == op::max || how.op == op::sum;
      choose(any ? op::max : op::min, dtype::u8, rule::truth, rule::truth);
    } else if (is_floating(type_) && compares) {  // NCCL's own would drop a NaN.
      choose(how.op, type_ == dtype::f64 ? dtype::i64 : dtype::i32, rule::to_key, rule::from_key);
      encoding_.bits = how.op == op::min ? 1 : 0;
    } else if (is_floating(type_)) {
      // f16 has no room for the scaling that keeps a mean's sum finite.
      const bool is_wide = is_short && (widens || (type_ == dtype::f16 && how.op == op::mean));
      choose(how.op, is_wide ? dtype::f32 : type_);
    } else if (how.op == op::mean) {
      size_of(type_) == 8 ? choose(op::sum, dtype::i64, rule::to_halves, rule::from_halves)
                          : choose(op::sum, dtype::i64);
    } else {
      choose(how.op, is_short ? dtype::i32 : type_);
    }
    if (how.op != op::mean || type_ == dtype::boolean) return;
    decoding_.divisor = ranks;
    if (!is_floating(type_)) return;
    decoding_.factor = static_cast<double>(std::bit_ceil(static_cast<unsigned>(ranks)));
    encoding_.factor = 1 / decoding_.factor;  // A power of two, so it is exact.
  }

  [[nodiscard]] ncclRedOp_t nccl_op() const noexcept { return op_; }

  [[nodiscard]] ncclDataType_t nccl_type() const noexcept {
    // NCCL has no bool and no 16-bit integers, and none is chosen.
    constexpr ncclDataType_t types[] = {
        ncclUint8, ncclUint8, ncclUint8,   ncclUint32,   ncclUint64,  ncclInt8,   ncclInt8,
        ncclInt32, ncclInt64, ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64};
    return types[static_cast<int>(encoding_.to)];
  }

  /// Whether operands go as they are, and whether they can at least be recoded where they lie.
  [[nodiscard]] bool is_plain() const noexcept { return encoding_.changes_nothing(); }
  [[nodiscard]] bool keeps_size() const noexcept {
    return size_of(encoding_.to) == size_of(type_) && encoding_.how != rule::to_halves;
  }

  /// For an operand of `bytes`, padding included.
  [[nodiscard]] std::int64_t wire_bytes(std::int64_t bytes) const noexcept {
    return padded(words_for(bytes) * size_of(encoding_.to));
  }
  [[nodiscard]] std::size_t wire_count(std::int64_t bytes) const noexcept {
    return to_size(wire_bytes(bytes) / size_of(encoding_.to));
  }

  template <on_cuda Engine>
  void encode(const call_info& call, Engine& engine, std::byte* wire, region operand) const {
    if (wire == operand.data && is_plain()) return;
    recode(call, engine, encoding_, wire, operand.data, words_for(operand.bytes),
           static_cast<std::int64_t>(wire_count(operand.bytes)));
  }

  template <on_cuda Engine>
  void decode(const call_info& call, Engine& engine, region result, const std::byte* wire) const {
    if (wire == result.data && is_plain()) return;
    recode(call, engine, decoding_, result.data, wire, result.bytes / size_of(type_));
  }

 private:
  using rule = recoding::rule;

  void choose(op how, dtype wire, rule there = rule::number, rule back = rule::number) noexcept {
    op_ = how == op::min       ? ncclMin
          : how == op::max     ? ncclMax
          : how == op::product ? ncclProd
                               : ncclSum;
    encoding_ = {there, type_, wire};
    decoding_ = {back, wire, type_};
  }

  [[nodiscard]] std::int64_t words_for(std::int64_t bytes) const noexcept {
    return bytes / size_of(type_) * (encoding_.how == rule::to_halves ? 2 : 1);
  }

  dtype type_;
  ncclRedOp_t op_ = ncclSum;
  recoding encoding_ = {};
  recoding decoding_ = {};
};

/// Hands out aligned places in the engine's `wire` workspace, for regions that NCCL cannot take.
class wire_room {
 public:
  wire_room(const call_info& call, cuda_engine& engine, std::int64_t bytes)
      : call_(call), queue_(engine.queue), next_(engine.wire.reserve(call, bytes)) {}

  static std::int64_t needed_for(regions parts) noexcept {
    std::int64_t bytes = 0;
    for (const region& part : parts) bytes += suits_nccl(part) ? 0 : padded(part.bytes);
    return bytes;
  }

  std::byte* take(std::int64_t bytes) noexcept {
    return std::exchange(next_, next_ + padded(bytes));
  }

  /// Where NCCL is to write `part`.
  std::byte* target_for(region part) noexcept {
    return suits_nccl(part) ? part.data : take(part.bytes);
  }

  /// Where NCCL is to read it.
  std::byte* source_for(region part) {
    std::byte* const place = target_for(part);
    put(place, part.data, part.bytes);
    return place;
  }

  /// Copies, and zeroes the padding.
  void put(std::byte* place, const std::byte* from, std::int64_t bytes) const {
    if (place == from || bytes == 0) return;
    if (padded(bytes) > bytes) queue_.zero(call_, place + bytes, to_size(padded(bytes) - bytes));
    queue_.copy(call_, place, from, to_size(bytes));
  }

  void fetch(region part, const std::byte* place) const {
    if (place != part.data && part.bytes > 0)
      queue_.copy(call_, part.data, place, to_size(part.bytes));
  }

 private:
  const call_info& call_;
  const cuda_queue& queue_;
  std::byte* next_;
};

}  // namespace lockstep::detail
