// The counts by which a step's losses are divided.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/detail/access.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/stored_accumulator.hpp"
#include "lockstep/rl/context_shard.hpp"
#include "lockstep/rl/detail/count_tokens/types.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

class normalizer;
class token_count;

/// One mask as for `mask_input`, or a range or braced list of them. Not `no_mask`: it has no shape.
template <class Space>
using mask_list_input = detail::mask_list<Space>;

template <class Space = host>
struct count_tokens_args {
  /// This rank's mask for the whole step, or those of its micro-batches. There may be none.
  mask_list_input<Space> mask;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
  std::optional<context_shard> context = {};  ///< Give it if the rows are cut across ranks.
};

inline namespace LOCKSTEP_ABI {

/// Counts the live tokens and rows of all ranks, in one collective. Call it once a step, before the
/// first micro-batch: gradients divided by it add up to the whole batch's, however that is split.
/// With a `context`, `comm` must include that group's ranks, and a cut row counts once.
template <executor Exec>
[[nodiscard]] token_count count_tokens(Exec& exec, communicator& comm,
                                       const count_tokens_args<typename Exec::space>& args,
                                       call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// The result of `count_tokens` or `count_rollouts`, which the losses take as their `normalizer`.
/// With a `cuda_executor` it stays on the device, and only reading it here waits. Assigning a new
/// count to it then changes what a captured graph divides by.
class token_count {
 public:
  /// The live tokens of all ranks.
  [[nodiscard]] std::int64_t tokens(call_site site = call_site::here()) const {
    return internals_.read({"token_count", site}).sums.tokens;
  }
  /// The rows, or the rollouts, of all ranks that have a live token.
  [[nodiscard]] std::int64_t rows(call_site site = call_site::here()) const {
    return internals_.read({"token_count", site}).sums.rows;
  }

 private:
  friend struct detail::access;
  friend class normalizer;

  token_count(detail::stored_accumulator<detail::count_accumulator> counted,
              detail::count_basis basis) noexcept
      : internals_(std::move(counted)), basis_(basis) {}

  detail::stored_accumulator<detail::count_accumulator> internals_;
  detail::count_basis basis_;
};

struct count_rows_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// The sum of all ranks' `rows`, in one collective of the hosts. It is the normalizer of a loss
/// over pairs, and of trainers that count rows with no live token too.
LOCKSTEP_LAZY
[[nodiscard]] std::int64_t count_rows(communicator& comm, integer rows,
                                      const count_rows_args& args = {},
                                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/count_tokens/impl.hpp"
#endif
