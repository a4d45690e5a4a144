// Where tensors lie in one flat buffer, so that every address and length in it is aligned.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/core/scalar.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep {

/// Every slot starts at a multiple of this many bytes, and so must a packed buffer.
inline constexpr std::int64_t slot_alignment = 16;

/// One tensor's position in a packed buffer.
struct slot {
  dtype type = dtype::f32;
  std::int64_t count = 0;   ///< Elements.
  std::int64_t offset = 0;  ///< Bytes from the buffer's start. `make_layout` sets it.

  [[nodiscard]] constexpr std::int64_t end() const noexcept {
    return offset + count * size_of(type);
  }
};

struct layout_options {
  /// The length is a multiple of 16 bytes times this, so that each rank's shard is aligned too.
  integer world_size = 1;
  /// The type in which f32, bf16 and f16 tensors are stored. By default each keeps its own.
  std::optional<dtype> store_reals_as = {};
};

/// Slots in order, each 16-byte aligned. It depends only on types, counts and options, so ranks
/// that agree on those agree on the layout. Make one with `make_layout`.
template <class Slots>
class basic_layout {
 public:
  /// Sets the offsets of `slots`. It throws as `make_layout` does.
  constexpr basic_layout(Slots slots, const layout_options& options,
                         call_site site = call_site::here());

  [[nodiscard]] constexpr const Slots& slots() const noexcept { return slots_; }

  /// The length of the buffer, gaps and tail included.
  [[nodiscard]] constexpr std::int64_t bytes() const noexcept { return bytes_; }

 private:
  Slots slots_;
  std::int64_t bytes_ = 0;
};

/// A layout whose number of slots is known only at run time.
using pack_layout = basic_layout<std::vector<slot>>;

/// A layout from types and counts, at compile time where they are constants:
/// `make_layout(std::array{slot{dtype::bf16, 5}, slot{dtype::f32, 2}})`.
/// Throws `argument_error` for a negative count, and `shape_error` past 2^63 bytes.
template <std::size_t Count>
[[nodiscard]] constexpr auto make_layout(const std::array<slot, Count>& slots,
                                         const layout_options& options = {},
                                         call_site site = call_site::here()) {
  return basic_layout<std::array<slot, Count>>(slots, options, site);
}

/// A layout with one slot for each of `tensors`.
LOCKSTEP_LAZY
[[nodiscard]] pack_layout make_layout(const tensor_list& tensors,
                                      const layout_options& options = {},
                                      call_site site = call_site::here());

}  // namespace lockstep

#include "lockstep/pack/detail/layout/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/pack/detail/layout/impl.hpp"
#endif
