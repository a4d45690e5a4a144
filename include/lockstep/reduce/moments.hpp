// The mean and variance of masked values over all ranks.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/moments_result.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

template <class Space = host>
struct masked_moments_args {
  item_input<Space> values;  ///< One for each token, or one for each row.
  item_mask_input<Space> mask;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// The count, mean and variance of `values` where `mask` is nonzero, over all ranks.
///
///   values, mask (batch, seq) or (batch) -> moments
///
/// One collective. The ranks may have any numbers of rows, or none. The result has the same bits
/// however the rows are ordered, padded, or split over ranks and threads. It waits for a device.
template <executor Exec>
[[nodiscard]] moments masked_moments(Exec& exec, communicator& comm,
                                     const masked_moments_args<typename Exec::space>& args,
                                     call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/moments/impl.hpp"
#endif
