// Writes the ranks' tensors and parts as one safetensors file, a window at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/train/detail/safetensors/plan.hpp"
#include "lockstep/train/detail/safetensors/windows.hpp"

namespace lockstep::detail {

/// Refuses more than `most` bytes in all, and keys that are not UTF-8.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_metadata(const call_info& call, const file_metadata& metadata,
                                    bool values_are_text) {
  constexpr std::size_t most = 4 << 20;
  std::size_t bytes = 0;
  for (const auto& [key, value] : metadata) bytes += key.size() + value.size() + 8;
  if (bytes > most) {
    call.refuse("metadata", text(bytes, " bytes, with 8 for each entry"),
                text("give at most ", most, ", and put the rest in a tensor"));
  }
  for (const auto& [key, value] : metadata) {
    if (!is_utf8(key)) call.refuse("a key of metadata", quoted(key), "give UTF-8");
    if (values_are_text && !is_utf8(value))
      call.refuse(name_in_list("metadata", key), quoted(value), "safetensors holds only UTF-8");
  }
}

inline namespace LOCKSTEP_BUILD {

/// The elements that a tensor's parts have in a window, end to end. They are copied to `packed`,
/// unless the host can read the whole window where it is.
LOCKSTEP_LAZY
region pack_parts(tensor_mover& mover, const listed_tensor& tensor, element_range window,
                  std::byte* packed) {
  const std::int64_t size = size_of(tensor.type);
  std::int64_t bytes = 0;
  for (const auto& [values, place] : tensor.parts) {
    const element_range own = own_range(place, window);
    if (own.size() == window.size() && mover.space == memory_space::host && values.is_contiguous())
      return {bytes_of(values) + own.begin * size, own.size() * size};
    move_range(mover, values, own, direction::to_flat, packed + bytes);
    bytes += own.size() * size;
  }
  return {packed, bytes};
}

/// Brings a window of a tensor to rank 0, and returns where it is there. `mine` is null on a rank
/// that does not list the tensor, and `held` on all but rank 0.
LOCKSTEP_LAZY
const std::byte* collect_window(const collective_call& coll, tensor_mover& mover,
                                const window_buffers& buffers, dtype type, element_range window,
                                const listed_tensor* mine, const held_tensor* held) {
  const bool is_whole = mine != nullptr && mine->is_whole;
  region own{buffers.packed.data(), 0};
  if (mine != nullptr && (!is_whole || held != nullptr))
    own = pack_parts(mover, *mine, window, own.data);
  if (is_whole) return own.data;

  std::vector<std::int64_t> counts(to_size(coll.size()));
  counts[to_size(coll.rank())] = own.bytes;
  bool is_one_part = false;
  for (std::size_t i = 0; held != nullptr && i < held->parts.size(); ++i) {
    const auto& [rank, place] = held->parts[i];
    const std::int64_t elements = own_range(place, window).size();
    if (rank != 0) counts[to_size(rank)] += elements * size_of(type);
    is_one_part = is_one_part || elements == window.size();
  }
  std::int64_t longest = held != nullptr ? 0 : own.bytes;
  all_reduce_words(coll, &longest, sizeof longest, op::max);
  if (longest > 0) gather_bytes(coll, mover, own.data, counts, longest);
  if (held == nullptr || is_one_part) return own.data;
  const element_run whole{buffers.window.data(), type};
  element_run next{own.data, type};
  for (const held_part& part : held->parts) {
    next.data =
        next.at(copy_in_window(mover.level, part.place, window, whole, direction::from_flat, next));
  }
  return whole.data;
}

/// Rank 0 writes to `file`, which is empty, and does not sync it. `observe` sees each window there,
/// with its tensor's place in the header. The ranks meet at each, so none nears its deadline.
LOCKSTEP_LAZY
void write_planned_file(const collective_call& coll, tensor_mover& mover,
                        const window_buffers& buffers, const file_plan& plan,
                        const std::vector<listed_tensor>& tensors, file_appender append,
                        function_ref<void(std::size_t, element_range, const std::byte*)> observe) {
  on_first_rank(coll, [&] {
    const std::uint64_t length = plan.json.size();
    append(std::string(reinterpret_cast<const char*>(&length), sizeof length) + plan.json);
  });
  std::map<std::string_view, const listed_tensor*> by_name;
  for (const listed_tensor& each : tensors) by_name.emplace(each.name, &each);
  for (std::size_t i = 0; i < plan.header.tensors.size(); ++i) {
    const header_entry& entry = plan.header.tensors[i];
    const held_tensor* const held = coll.rank() == 0 ? &plan.held.at(entry.name) : nullptr;
    const std::int64_t size = size_of(entry.known_type);
    buffers.for_each(entry.elements(), size, [&](element_range window) {
      const std::byte* const bytes =
          collect_window(coll, mover, buffers, entry.known_type, window, by_name[entry.name], held);
      on_first_rank(coll, [&] {
        observe(i, window, bytes);
        append({reinterpret_cast<const char*>(bytes), to_size(window.size() * size)});
      });
    });
  }
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
