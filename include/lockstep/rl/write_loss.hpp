// A loss as a tensor, for frameworks that want one without waiting for the device.
#pragma once

#include "lockstep/rl/aggregation.hpp"

namespace lockstep {

/// One float, with any axes.
template <class Space>
using scalar_output =
    detail::field<Space, detail::holds::floats, detail::per::anything, detail::use::write>;

template <class Space = host>
struct write_loss_args {
  scalar_output<Space> out;  ///< Gets the loss.
};

inline namespace LOCKSTEP_ABI {

/// Writes the loss that this rank has added to `stats`. It neither communicates nor waits.
/// A loss past float's range is written as infinity.
template <executor Exec, class Accumulator>
  requires requires(Accumulator accumulator) { accumulator.sums.loss; }
void write_loss(Exec& exec, const basic_stats<Accumulator>& stats,
                const write_loss_args<typename Exec::space>& args,
                call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/write_loss/impl.hpp"
#endif
