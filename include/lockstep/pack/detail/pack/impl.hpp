// The definitions of pack/pack.hpp: they validate, and call the executor's kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/pack/cpu.hpp"
#include "lockstep/pack/pack.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
void require_packed_buffer(const call_info& call, const any_view& buffer, std::int64_t bytes) {
  if (!buffer.is_contiguous() || buffer.size_bytes() < bytes) {
    call.refuse_shape(
        "buffer", text(buffer.size_bytes(), buffer.is_contiguous() ? "" : " strided", " bytes"),
        "the layout needs", text(bytes, " contiguous bytes"), "size it by layout.bytes()");
  }
  const auto past = reinterpret_cast<std::uintptr_t>(buffer.data()) % slot_alignment;
  if (past != 0 && bytes > 0) {
    call.refuse("buffer", text("misaligned by ", past),
                "give an address that is a multiple of 16, such as a lockstep::tensor's");
  }
}

/// The full checks on one tensor, for those that fail the quick test below.
LOCKSTEP_LAZY
__attribute__((noinline)) void require_fits_slot(const call_info& call, std::size_t index,
                                                 const any_view& values, const slot& place,
                                                 const any_view& buffer, demands demanded) {
  const auto name = [&] { return text("tensors[", index, "]"); };
  if (!is_usable(values, demanded)) require_usable(call, name(), values, demanded);
  if (values.size() != place.count) {
    call.refuse_shape(name(), values.shape_text(), "its slot holds", text(place.count, " elements"),
                      "make the layout from this list");
  }
  if (values.type() != place.type && !(is_real(values.type()) && is_real(place.type))) {
    call.refuse(
        name(), name_of(values.type()),
        text("its slot holds ", name_of(place.type), ", and only f32, bf16 and f16 convert"));
  }
  if (overlap(values, buffer)) refuse_overlap(call, name(), "buffer");
}

LOCKSTEP_LAZY
void require_packable(const call_info& call, view_span tensors, layout_ref layout,
                      const any_view& buffer, use usage) {
  require_packed_buffer(call, buffer, layout.bytes);
  if (tensors.size() != layout.slots.size()) {
    call.refuse_shape("tensors", text("a list of ", tensors.size()), "the layout has",
                      text(layout.slots.size(), " slots"), "make the layout from this list");
  }
  const address_range occupied = bounds_of(buffer);
  const memory_space space = buffer.space();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const any_view& values = tensors[i];
    const slot& place = layout.slots[i];
    const auto begin = reinterpret_cast<std::uintptr_t>(values.data());
    // Lists are long and their tensors small, so the usual case makes no function call.
    const bool surely_fits =
        values.is_contiguous() && values.space() == space && values.size() == place.count &&
        (values.is_writable() || usage == use::read) &&
        (values.type() == place.type || (is_real(values.type()) && is_real(place.type))) &&
        (begin >= occupied.end || begin + to_size(values.size_bytes()) <= occupied.begin);
    if (surely_fits) continue;
    require_fits_slot(call, i, values, place, buffer,
                      {space, holds::anything, per::anything, usage});
  }
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void pack(Exec& exec, const tensor_list& tensors, const pack_args<typename Exec::space>& args,
          call_site site) {
  using namespace detail;
  const call_info call{"pack", site};
  const any_view& buffer = usable(call, "buffer", args.buffer);
  require_packable(call, tensors, args.layout, buffer, use::read);
  copy_slots<direction::to_flat>(call, engine_of(exec), tensors, args.layout, bytes_of(buffer));
}

template <executor Exec>
void unpack(Exec& exec, const tensor_list& tensors, const unpack_args<typename Exec::space>& args,
            call_site site) {
  using namespace detail;
  const call_info call{"unpack", site};
  const any_view& buffer = usable(call, "buffer", args.buffer);
  require_packable(call, tensors, args.layout, buffer, use::write);
  copy_slots<direction::from_flat>(call, engine_of(exec), tensors, args.layout, bytes_of(buffer));
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
