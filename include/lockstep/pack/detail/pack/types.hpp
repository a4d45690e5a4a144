// `layout_input`: an argument that borrows a packing layout.
#pragma once

#include <cstdint>
#include <span>

#include "lockstep/pack/layout.hpp"

namespace lockstep::detail {

/// A `basic_layout` with any container of slots. It borrows the slots.
struct layout_ref {
  template <class Slots>
  layout_ref(const basic_layout<Slots>& layout) noexcept
      : slots(layout.slots().data(), layout.slots().size()), bytes(layout.bytes()) {}

  std::span<const slot> slots;
  std::int64_t bytes;
};

}  // namespace lockstep::detail
