// The operands of the conformance checks: tensors with guard bytes, in an executor's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/conformance/failure.hpp"
#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/local/cpu.hpp"

// The operands are copied by kernels, which cuda.cuh leaves out in this mode.
#if defined(LOCKSTEP_SEPARATE_COMPILATION) && defined(__CUDACC__)
#include "lockstep/reduce/detail/local/cuda.cuh"
#endif

namespace lockstep::detail {

LOCKSTEP_LAZY
void expect(bool holds, std::string_view message) {
  if (!holds) throw conformance_failure(std::string(message));
}

/// A number below `bound` that depends only on the keys, so that every rank can work it out.
template <class... Keys>
std::int64_t draw(std::int64_t bound, Keys... keys) noexcept {
  digest mixed;
  (mixed.add(static_cast<std::int64_t>(keys)), ...);
  return ((mixed.add(0).value() & INT64_MAX) >> 8) % bound;
}

/// The value at each row-major index.
using element_values = std::function<double(std::int64_t index)>;

/// Rows of elements, at a seeded offset and often with gaps. Guard bytes surround them.
LOCKSTEP_LAZY
class basic_sample {
 public:
  using copier = std::function<void(region to, const std::byte* from)>;

  basic_sample(dtype type, std::int64_t rows, std::int64_t width, std::int64_t seed,
               const element_values& values)
      : type_(type),
        extents_{rows, width},
        step_(draw(8, seed, 1) == 0 ? 2 : 1),
        pitch_(width * step_ + (draw(3, seed, 2) == 0 ? draw(5, seed, 3) : 0)),
        first_(16 + draw(16, seed, 4)),
        initial_(to_size((first_ + rows * pitch_ + 16) * size_of(type)), std::byte{0x5a}) {
    if (!values) return;
    for_each_part(values, [&](std::int64_t /*index*/, std::size_t at, auto part) {
      std::memcpy(&initial_[at], &part, sizeof part);
    });
  }

  [[nodiscard]] std::int64_t bytes() const noexcept { return std::ssize(initial_); }
  [[nodiscard]] const any_view& any() const noexcept { return view_; }

  void upload_to(std::shared_ptr<std::byte> memory, memory_space space, copier copy) {
    memory_ = std::move(memory);
    copy_ = std::move(copy);
    copy_({memory_.get(), bytes()}, initial_.data());
    const std::int64_t strides[] = {pitch_, step_};
    view_ = any_view({.data = memory_.get() + first_ * size_of(type_),
                      .type = type_,
                      .extents = extents_,
                      .strides = strides,
                      .space = space,
                      .writable = true});
  }

  /// `tolerance` is relative.
  void must_hold(const element_values& values, double tolerance = 0) const {
    std::vector<std::byte> found = download();
    for_each_part(values, [&](std::int64_t index, std::size_t at, auto part) {
      const auto wanted = static_cast<double>(part);
      std::memcpy(static_cast<void*>(&part), &found[at], sizeof part);
      std::memcpy(&found[at], &initial_[at], sizeof part);
      const auto got = static_cast<double>(part);
      if (std::abs(got - wanted) <= tolerance * std::abs(wanted)) return;
      expect(false, text("element ", index, " is ", got, ", not ", wanted));
    });
    expect(found == initial_, "memory around an operand was written");
  }

  void must_be_unchanged() const { expect(download() == initial_, "an operand was changed"); }

 private:
  /// Calls `visit(the element's index, the part's first byte, the part)`. A value x stands for the
  /// complex number x - 2xi, and for the byte or the float8 whose encoding is x.
  template <class Visit>
  void for_each_part(const element_values& values, const Visit& visit) const {
    const dtype part = part_type(type_);
    visit_dtype(is_number(part) ? part : dtype::u8, [&]<class T>(T) {
      for (std::int64_t index = 0; index < extents_[0] * extents_[1]; ++index) {
        double value = values(index);
        for (std::size_t at = 0; at < to_size(size_of(type_)); at += sizeof(T), value *= -2)
          visit(index, byte_of(index) + at, static_cast<T>(value));
      }
    });
  }

  [[nodiscard]] std::size_t byte_of(std::int64_t index) const noexcept {
    const std::int64_t row = index / extents_[1];
    return to_size((first_ + row * pitch_ + (index - row * extents_[1]) * step_) * size_of(type_));
  }

  [[nodiscard]] std::vector<std::byte> download() const {
    std::vector<std::byte> found(initial_.size());
    copy_({found.data(), bytes()}, memory_.get());
    return found;
  }

  dtype type_;
  std::array<std::int64_t, 2> extents_;
  std::int64_t step_;
  std::int64_t pitch_;
  std::int64_t first_;
  std::vector<std::byte> initial_;  // The bytes as they were made, guards included.
  std::shared_ptr<std::byte> memory_;
  copier copy_;
  any_view view_;
};
using sample = basic_sample<>;

inline namespace LOCKSTEP_BUILD {

/// The samples of one call. Each is laid out differently, and differently on each rank.
template <class Exec>
class sample_set {
 public:
  sample_set(Exec& exec, std::int64_t seed) noexcept : exec_(exec), seed_(seed) {}

  /// Without values, the elements hold guard bytes too.
  const sample& make(dtype type, std::int64_t rows, std::int64_t width,
                     const element_values& values = {}) {
    static constexpr call_info call = {"conformance", nowhere};
    sample& made = samples_.emplace_back(type, rows, width, seed_ + std::ssize(samples_), values);
    made.upload_to(allocate_result(call, engine_of(exec_), made.bytes()), Exec::space::value,
                   [&exec = exec_](region to, const std::byte* from) {
                     copy_bytes(call, engine_of(exec), to, from);
                     exec.synchronize();
                   });
    return made;
  }

  /// A copy of a call's own result, which is row-major and has two axes.
  const sample& copy_of(const any_view& result) {
    const sample& made = make(result.type(), result.extents()[0], result.extents()[1]);
    move_flat({"conformance", nowhere}, engine_of(exec_), made.any(), direction::from_flat,
              bytes_of(result));
    exec_.synchronize();
    return made;
  }

  void must_be_unchanged() const {
    for (const sample& each : samples_) each.must_be_unchanged();
  }

 private:
  Exec& exec_;
  std::int64_t seed_;
  std::deque<sample> samples_;
};

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
