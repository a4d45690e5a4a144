// The all-reduce of an accumulator that lies in an executor's memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/exec/detail/stored_accumulator.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Replaces `stored` by the merge of all ranks' accumulators. One on a device stays there, unless
/// the communicator serves only the host.
template <class Engine, class Accumulator>
void all_reduce_stored(const collective_call& coll, Engine& engine,
                       stored_accumulator<Accumulator>& stored) {
  if (coll.is_alone()) return coll.exchange();
  if constexpr (!on_cpu<Engine>) {
    if (stored.on_device() && coll.has_device_plane()) {
      auto* const words = static_cast<std::byte*>(stored.target().words);
      constexpr auto sums =
          static_cast<std::int64_t>(layout_of_accumulator<Accumulator>().sum_bytes);
      all_reduce_bytes(coll, engine, {words, sums}, dtype::i64, op::sum);
      return all_reduce_bytes(coll, engine,
                              {words + sums, std::int64_t{sizeof(Accumulator)} - sums}, dtype::i64,
                              op::max);
    }
  }
  Accumulator all = stored.read(coll.call());
  all_reduce_accumulator(coll, all);
  stored.write(coll.call(), all);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
