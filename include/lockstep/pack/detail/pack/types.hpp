// What pack's kernels take: a borrowed layout, which is `layout_input`, and a factor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/pack/layout.hpp"

namespace lockstep::detail {

/// A `basic_layout` with any container of slots. It borrows the slots.
struct layout_ref {
  template <class Slots>
  layout_ref(const basic_layout<Slots>& layout) noexcept
      : slots(layout.slots().data(), layout.slots().size()), bytes(layout.bytes()) {}

  /// Slots [begin, end) as a layout of their own. It has at least one.
  [[nodiscard]] layout_ref part(std::size_t begin, std::size_t end) const noexcept {
    if (end - begin == slots.size()) return *this;
    layout_ref some = *this;
    some.slots = slots.subspan(begin, end - begin);
    some.origin = slots[begin].offset;
    some.bytes = padded_bytes(slots[end - 1].end() - some.origin);
    return some;
  }

  /// A slot, with its offset from the start of this layout's buffer.
  [[nodiscard]] slot operator[](std::size_t at) const noexcept {
    return {slots[at].type, slots[at].count, slots[at].offset - origin};
  }

  std::span<const slot> slots;
  std::int64_t bytes;
  std::int64_t origin = 0;  ///< The offset in `slots` at which the buffer starts.
};

/// A factor that the host knows, or that an earlier kernel has left in the executor's memory.
struct scale_factor {
  double known = 1;
  const double* stored = nullptr;

  [[nodiscard]] LOCKSTEP_FORMULA double value() const noexcept {
    return stored != nullptr ? *stored : known;
  }
};

}  // namespace lockstep::detail
