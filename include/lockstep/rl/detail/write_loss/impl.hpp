// The definitions of rl/write_loss.hpp: validation, and the rounding of the exact sum.
#pragma once

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/write_loss.hpp"

namespace lockstep {
namespace detail {

struct rounded_loss {
  LOCKSTEP_PORTABLE float operator()(const loss_accumulator& accumulator) const noexcept {
    return static_cast<float>(accumulator.sums.loss.value());
  }
};

inline namespace LOCKSTEP_BUILD {

/// `words` are those of any loss's accumulator, which start as a `loss_accumulator`.
template <class Exec>
void write_rounded_loss(Exec& exec, const void* owner, const void* words,
                        const scalar_output<typename Exec::space>& destination, call_site site) {
  const call_info call{"write_loss", site};
  auto& engine = engine_of(exec);
  const any_view& out = usable(call, "out", destination);
  engine.probe()(call, "out", out);
  if (out.size() != 1)
    call.refuse_shape("out", out.shape_text(), "must hold", "1 element", "slice it");
  require_owner(call, "stats", owner, engine.identity());
  derive_into<loss_accumulator>(call, engine, words, rounded_loss{},
                                static_cast<float*>(out.data()));
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Accumulator>
  requires requires(Accumulator accumulator) { accumulator.sums.loss; }
void write_loss(Exec& exec, const basic_stats<Accumulator>& stats,
                const write_loss_args<typename Exec::space>& args, call_site site) {
  const auto& stored = detail::access::internals(stats);
  detail::write_rounded_loss(exec, stored.owner(), stored.words(), args.out, site);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
