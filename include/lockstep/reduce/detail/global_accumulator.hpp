#pragma once

#include "lockstep/exec/detail/stored_accumulator.hpp"
#include "lockstep/reduce/detail/exchange.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Replaces `kept` by the merger of all ranks' accumulators. One on a device stays there, unless
/// the communicator serves only the host.
template <class Engine, class Accumulator>
void all_reduce_kept(const collective_call& coll, Engine& engine,
                     stored_accumulator<Accumulator>& kept) {
  if (coll.is_alone()) return coll.exchange();
  if (kept.on_device() && coll.has_device_plane()) {
    auto* const words = static_cast<std::byte*>(kept.target().words);
    constexpr auto sums = static_cast<std::int64_t>(layout_of_accumulator<Accumulator>().sum_bytes);
    all_reduce_bytes(coll, engine, {words, sums}, dtype::i64, op::sum);
    return all_reduce_bytes(coll, engine, {words + sums, std::int64_t{sizeof(Accumulator)} - sums},
                            dtype::i64, op::max);
  }
  Accumulator all = kept.read(coll.call());
  all_reduce_accumulator(coll, all);
  kept.write(coll.call(), all);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
