// Whitening: values to mean 0 and variance 1, over all ranks.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/reduce/moments.hpp"
#include "lockstep/rl/context_shard.hpp"

namespace lockstep {

template <class Space = host>
struct whiten_args {
  token_input<Space> values;  ///< Such as the advantages.
  mask_input<Space> mask;
  token_output<Space> out;      ///< It may be `values`.
  real eps = 1e-8;              ///< Added to the variance, under the root.
  real variance_floor = 0;      ///< The least variance, before `eps` is added.
  flag unbiased = true;         ///< Divide the variance by N - 1, and not by N.
  flag keep_mean = false;       ///< Add the mean back afterwards.
  flag per_row = false;         ///< Use each row's own mean and variance.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// (x - mean) / sqrt(variance + eps), with the moments of the live values of all ranks.
///
///   values (batch, seq), mask (batch, seq) -> out (batch, seq)
///
/// One collective. The ranks may have any numbers of rows, or none, and each token's result has the
/// same bits however the rows are split. Masked positions get 0. A single live value has variance 0
/// and gives 0. A live NaN makes every live result NaN.
template <executor Exec>
void whiten(Exec& exec, communicator& comm, const whiten_args<typename Exec::space>& args,
            call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/whiten/impl.hpp"
#endif
