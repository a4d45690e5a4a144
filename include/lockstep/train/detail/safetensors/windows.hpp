// A window is a range of a whole tensor's elements in host memory. These copy between a window and
// the parts that reach into it, so that memory is bounded whatever the tensor's size.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/detail/aligned_memory.hpp"
#include "lockstep/exec/detail/cpu/copy.hpp"
#include "lockstep/train/detail/part_ranges.hpp"
#include "lockstep/train/detail/safetensors/format.hpp"
#include "lockstep/train/detail/safetensors/mover.hpp"

namespace lockstep::detail {

inline constexpr std::int64_t default_window_bytes = 4 << 20;

LOCKSTEP_LAZY
std::int64_t require_bucket_bytes(const call_info& call, std::int64_t bytes) {
  if (bytes < 16 || bytes > 1 << 30) call.refuse("bucket_bytes", text(bytes), "give 16 to 2^30");
  return bytes;
}

/// Elements `begin` to `end - 1`.
struct element_range {
  std::int64_t begin;
  std::int64_t end;

  [[nodiscard]] std::int64_t size() const noexcept { return end - begin; }
};

/// Two buffers, whose pages are touched only as they are used.
LOCKSTEP_LAZY
struct basic_window_buffers {
  basic_window_buffers(const call_info& call, std::int64_t each)
      : bytes(each), window(call, each), packed(call, each) {}

  /// Cuts a tensor's elements into windows.
  void for_each(std::int64_t elements, std::int64_t element_bytes,
                function_ref<void(element_range)> visit) const {
    const std::int64_t step = bytes / element_bytes;
    for (std::int64_t at = 0; at < elements; at += lesser(step, elements - at))
      visit({at, at + lesser(step, elements - at)});
  }

  std::int64_t bytes;
  aligned_memory window;
  aligned_memory packed;
};
using window_buffers = basic_window_buffers<>;

/// Which of a part's own elements, in row-major order, lie in a window. They are consecutive, since
/// its runs ascend.
LOCKSTEP_LAZY
element_range own_range(const part_place& place, element_range window) noexcept {
  return {count_before(place, window.begin), count_before(place, window.end)};
}

/// Moves a range of a view's elements, as a few views that are each a box of it.
LOCKSTEP_LAZY
void move_range(tensor_mover& mover, const any_view& values, element_range range, direction way,
                std::byte* flat) {
  const auto move_box = [&](const any_view& box, std::int64_t index) {
    mover.move(box, way, flat + (index - range.begin) * size_of(box.type()));
  };
  strided_elements(values).for_each_box(range.begin, range.end, move_box);
}

inline namespace LOCKSTEP_BUILD {

/// Copies between the window at `whole` and a part's elements in it, which lie end to end at
/// `flat`. Real types are converted. Returns how many there are.
LOCKSTEP_LAZY
std::int64_t copy_in_window(simd_level level, const part_place& place, element_range window,
                            const element_run& whole, direction way,
                            const element_run& flat) noexcept {
  const element_range own = own_range(place, window);
  for (std::int64_t at = own.begin, count = 0; at < own.end; at += count) {
    const std::int64_t past = at % place.run_length;
    count = lesser(place.run_length - past, own.end - at);
    const element_run there{whole.at(place.start_of(at / place.run_length) + past - window.begin),
                            whole.type};
    const element_run here{flat.at(at - own.begin), flat.type};
    way == direction::to_flat ? copy_run(level, here, there, count)
                              : copy_run(level, there, here, count);
  }
  return own.size();
}

/// Writes the buffers' window, whose elements are of `type`, to a tensor's parts.
LOCKSTEP_LAZY
void fill_parts(tensor_mover& mover, const listed_tensor& tensor, const window_buffers& buffers,
                dtype type, element_range window) {
  const element_run whole{buffers.window.data(), type};
  for (const tensor_part& part : tensor.parts) {
    const element_range own = own_range(part.place, window);
    if (own.size() == 0) continue;
    std::byte* flat = buffers.packed.data();
    if (part.place.runs == 1 && type == tensor.type) {
      flat = whole.at(part.place.first + own.begin - window.begin);
    } else {
      copy_in_window(mover.level, part.place, window, whole, direction::to_flat,
                     {flat, tensor.type});
    }
    move_range(mover, part.values, own, direction::from_flat, flat);
  }
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
