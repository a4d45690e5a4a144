// A loss as a tensor, for frameworks that want one without waiting for the device.
#pragma once

#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

template <class Space = host>
struct write_loss_args {
  /// One float, of any shape.
  detail::field<Space, detail::holds::floats, detail::per::anything, detail::use::write> out;
};

namespace detail {

struct rounded_loss {
  LOCKSTEP_PORTABLE float operator()(const loss_accumulator& accumulator) const noexcept {
    return static_cast<float>(accumulator.sums.loss.value());
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Writes the loss that this rank has added to `stats`. It neither communicates nor waits.
template <executor Exec, class Accumulator>
  requires requires(Accumulator accumulator) { accumulator.sums.loss; }
void write_loss(Exec& exec, const basic_stats<Accumulator>& stats,
                const write_loss_args<detail::space_of<Exec>>& args,
                call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"write_loss", site};
  auto& engine = engine_of(exec);
  const any_view& out = usable(call, "out", args.out);
  engine.probe()(call, "out", out);
  if (out.size() != 1)
    call.refuse_shape("out", out.shape_text(), "must hold", "1 element", "slice it");
  require_owner(call, "stats", access::internals(stats).owner(), engine.identity());
  derive_into<loss_accumulator>(call, engine, access::internals(stats).words(), rounded_loss{},
                                static_cast<float*>(out.data()));
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
