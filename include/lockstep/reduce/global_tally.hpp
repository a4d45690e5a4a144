#pragma once

#include "lockstep/exec/kept_tally.hpp"
#include "lockstep/reduce/exchange.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Replaces `kept` by the merger of all ranks' tallies. One on a device goes through the host.
template <class Engine, class Tally>
void all_reduce_kept(const collective& step, Engine& /*engine*/, kept_tally<Tally>& kept) {
  if (step.is_alone()) return step.exchange();
  Tally all = kept.read(step.call());
  all_reduce_tally(step, all);
  kept.write(step.call(), all);
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
