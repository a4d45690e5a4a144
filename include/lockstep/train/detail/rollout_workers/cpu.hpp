// What updates need of the CPU. Another engine needs only overloads of these.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "lockstep/pack/layout.hpp"
#include "lockstep/train/detail/digest/cpu.hpp"
#include "lockstep/train/detail/rollout_workers/ranges.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Copies a piece, and adds the digest of what was written to `total`, unless that is null. A slot
/// that is written gets zeros up to the next multiple of 16 bytes.
LOCKSTEP_LAZY
void copy_piece_of_update(const call_info& call, cpu_engine& engine, const piece_copy& piece,
                          direction way, std::uint64_t* total) {
  // The digest reads each block back while it is in the cache, and starts no threads for so little.
  constexpr std::int64_t block = 32768;
  const std::int64_t blocks = ceil_div(piece.count, block);
  const bool fills_slot = way == direction::to_flat;
  const auto copy_box = [&](const any_view& box, std::int64_t index) {
    if (piece.slot == nullptr)
      return add_digest_sum(call, engine, numbered_from(index, box), total);
    const any_view flat = piece.in_slot(index, index + box.size());
    copy_flat(engine.level(), box, way, {bytes_of(flat), flat.type()});
    if (total != nullptr)
      add_digest_sum(call, engine, numbered_from(index, fills_slot ? flat : box), total);
  };
  const int workers = engine.workers_for(blocks, 0.25 * static_cast<double>(piece.count));
  engine.parallel_for(blocks, workers, [&](std::int64_t first, std::int64_t end, int) {
    for (std::int64_t at = first * block; at < end * block; at += block) {
      piece.elements.for_each_box(piece.begin + at, piece.begin + lesser(at + block, piece.count),
                                  copy_box);
    }
  });
  const std::int64_t bytes = piece.count * size_of(piece.slot_type);
  if (fills_slot) std::memset(piece.slot + bytes, 0, to_size(-bytes & (slot_alignment - 1)));
}

/// An executor whose work neither waits for that of `engine`, nor holds it up.
LOCKSTEP_LAZY
std::shared_ptr<cpu_executor> executor_beside(const call_info& call, cpu_engine& engine) {
  return std::make_shared<cpu_executor>(cpu_options{.threads = 1, .simd = engine.level()},
                                        call.site);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
