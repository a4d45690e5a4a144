// An all-gather of small records that kernels write and read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The sum of the counts of the ranks below `rank`.
inline std::int64_t count_before(const std::vector<std::int64_t>& counts, int rank) noexcept {
  std::int64_t sum = 0;
  for (int peer = 0; peer < rank; ++peer) sum += counts[to_size(peer)];
  return sum;
}

/// All-gathers in place. `all` is in the engine's memory, has `counts[r]` records for rank r in
/// rank order, and already holds this rank's. Records on a device are staged through the host if
/// the communicator carries only host memory.
template <class Engine, class Record>
void all_gather_records(const collective_call& coll, Engine& engine, Record* all,
                        const std::vector<std::int64_t>& counts) {
  if (coll.is_alone()) return coll.agree();
  Record* const own = all + count_before(counts, coll.rank());
  if constexpr (!on_cpu<Engine>) {
    if (!coll.has_device_plane()) {
      std::vector<Record> copy(to_size(counts[to_size(coll.rank())]));
      engine.stream.copy_and_wait(coll.call(), copy.data(), own, copy.size() * sizeof(Record));
      copy = coll.share(copy.data(), counts);
      return engine.stream.copy_and_wait(coll.call(), all, copy.data(),
                                         copy.size() * sizeof(Record));
    }
  }
  Record* next = all;
  all_gather_bytes(coll, engine, reinterpret_cast<const std::byte*>(own), [&](int rank) {
    const std::int64_t count = counts[to_size(rank)];  // Called once for each rank, in order.
    return region{reinterpret_cast<std::byte*>(std::exchange(next, next + count)),
                  count * std::int64_t{sizeof(Record)}};
  });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
