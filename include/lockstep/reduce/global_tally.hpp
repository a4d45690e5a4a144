#pragma once

#include "lockstep/exec/kept_tally.hpp"
#include "lockstep/reduce/exchange.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Replaces `kept` by the merger of all ranks' tallies. One on a device stays there, unless the
/// communicator serves only the host.
template <class Engine, class Tally>
void all_reduce_kept(const collective& step, Engine& engine, kept_tally<Tally>& kept) {
  if (step.is_alone()) return step.exchange();
  if (kept.on_device() && step.joined()->carrier().device) {
    auto* const words = static_cast<std::byte*>(kept.target().words);
    constexpr auto sums = static_cast<std::int64_t>(layout_of_tally<Tally>().sum_bytes);
    all_reduce_bytes(step, engine, {words, sums}, dtype::i64, op::sum);
    return all_reduce_bytes(step, engine, {words + sums, std::int64_t{sizeof(Tally)} - sums},
                            dtype::i64, op::max);
  }
  Tally all = kept.read(step.call());
  all_reduce_tally(step, all);
  kept.write(step.call(), all);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
