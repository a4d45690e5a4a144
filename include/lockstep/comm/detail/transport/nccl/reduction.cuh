// Maps each of lockstep's reductions and types to one that NCCL has.
#pragma once

#include <nccl.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/transport/device_plane.hpp"
#include "lockstep/comm/detail/transport/nccl/staging.cuh"
#include "lockstep/exec/detail/cuda/convert.cuh"
#include "lockstep/pack/detail/pack/cuda.cuh"

namespace lockstep::detail {

/// One of lockstep's reductions as one of NCCL's, between two conversions. It never uses `ncclAvg`,
/// which rounds 1/n to the element type, and in some versions skips the last elements.
class nccl_reduction {
 public:
  nccl_reduction(const reduction& how, int ranks, bool widens) : type_(how.type) {
    const bool compares = how.op == op::min || how.op == op::max;
    const bool is_short = size_of(type_) == 2;
    if (is_logical(how.op) || type_ == dtype::boolean) {
      const bool any = how.op == op::logical_or || how.op == op::max || how.op == op::sum;
      choose(any ? op::max : op::min, dtype::u8, rule::nonzero, rule::nonzero);
    } else if (is_floating(type_) && compares) {  // NCCL's min and max would drop a NaN.
      choose(how.op, type_ == dtype::f64 ? dtype::i64 : dtype::i32, rule::to_key, rule::from_key);
      encoding_.bits = how.op == op::min ? 1 : 0;
    } else if (is_floating(type_)) {
      // f16 lacks the range for the scaling that keeps a mean's sum finite.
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

  /// Whether operands need no conversion.
  [[nodiscard]] bool is_plain() const noexcept { return encoding_.changes_nothing(); }

  /// For a sum, a mean or a product of f32, bf16 or f16.
  [[nodiscard]] scaled_reduction steps() const noexcept {
    return {{encoding_.to, op_ == ncclProd ? op::product : op::sum},
            encoding_.factor,
            decoding_.factor / static_cast<double>(decoding_.divisor)};
  }

  /// Whether they can be converted in place.
  [[nodiscard]] bool keeps_size() const noexcept {
    return size_of(encoding_.to) == size_of(type_) && encoding_.how != rule::to_halves;
  }

  /// For an operand of `bytes`, padding included.
  [[nodiscard]] std::int64_t encoded_bytes(std::int64_t bytes) const noexcept {
    return padded_bytes(words_for(bytes) * size_of(encoding_.to));
  }
  [[nodiscard]] std::size_t encoded_count(std::int64_t bytes) const noexcept {
    return to_size(encoded_bytes(bytes) / size_of(encoding_.to));
  }

  template <on_cuda Engine>
  void encode(const call_info& call, Engine& engine, std::byte* encoded, region operand) const {
    if (encoded == operand.data && is_plain()) return;
    if (is_scaled())
      return scale(call, engine, operand, {direction::to_flat, encoded, {steps().before}});
    convert_elements(call, engine, encoding_, encoded, operand.data, words_for(operand.bytes),
                     static_cast<std::int64_t>(encoded_count(operand.bytes)));
  }

  template <on_cuda Engine>
  void decode(const call_info& call, Engine& engine, region result, std::byte* encoded) const {
    if (encoded == result.data && is_plain()) return;
    if (is_scaled())
      return scale(call, engine, result, {direction::from_flat, encoded, {steps().after}});
    convert_elements(call, engine, decoding_, result.data, encoded, result.bytes / size_of(type_));
  }

 private:
  using rule = conversion::rule;

  [[nodiscard]] bool is_scaled() const noexcept {
    return is_real(type_) && encoding_.how == rule::number;
  }

  /// In place with a factor of 1 there is nothing to do, as after a mean over 2^k ranks.
  template <on_cuda Engine>
  void scale(const call_info& call, Engine& engine, region operand, const pack_mode& mode) const {
    if (mode.buffer == operand.data && mode.factor.known == 1) return;
    const std::int64_t count = operand.bytes / size_of(type_);
    pack_one(call, engine,
             any_view({operand.data, type_, {&count, 1}, {}, memory_space::device, true}),
             encoding_.to, mode);
  }

  void choose(op how, dtype encoded_type, rule forth = rule::number,
              rule back = rule::number) noexcept {
    op_ = how == op::min       ? ncclMin
          : how == op::max     ? ncclMax
          : how == op::product ? ncclProd
                               : ncclSum;
    encoding_ = {forth, type_, encoded_type};
    decoding_ = {back, encoded_type, type_};
  }

  [[nodiscard]] std::int64_t words_for(std::int64_t bytes) const noexcept {
    return bytes / size_of(type_) * (encoding_.how == rule::to_halves ? 2 : 1);
  }

  dtype type_;
  ncclRedOp_t op_ = ncclSum;
  conversion encoding_ = {};
  conversion decoding_ = {};
};

}  // namespace lockstep::detail
