// The arithmetic of layouts. It is constexpr, so it is compiled in the caller's file.
#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/pack/layout.hpp"

namespace lockstep {
namespace detail {

/// What `bytes` take in a slot, with the padding before the next.
constexpr std::int64_t padded_bytes(std::int64_t bytes) noexcept {
  return ceil_div(bytes, slot_alignment) * slot_alignment;
}

}  // namespace detail

template <class Slots>
constexpr basic_layout<Slots>::basic_layout(Slots slots, const layout_options& options,
                                            call_site site)
    : slots_(std::move(slots)) {
  const detail::call_info call{"make_layout", site};
  detail::require_at_least(call, "world_size", options.world_size, 1);
  if (options.store_reals_as && !detail::is_real(*options.store_reals_as)) {
    call.refuse("store_reals_as", name_of(*options.store_reals_as), "give f32, bf16 or f16");
  }
  for (slot& next : slots_) {
    detail::require_at_least(call, "a slot's count", next.count, 0);
    if (detail::is_real(next.type)) next.type = options.store_reals_as.value_or(next.type);
    next.offset = detail::checked_round_up(call, bytes_, slot_alignment);
    bytes_ = detail::checked_add(call, next.offset,
                                 detail::checked_multiply(call, next.count, size_of(next.type)));
  }
  bytes_ = detail::checked_round_up(
      call, bytes_, detail::checked_multiply(call, options.world_size, slot_alignment));
}

}  // namespace lockstep
