// Logged statistics: gathered over micro-batches on each rank, and reduced once a step.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/rl/detail/stats/types.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// Running sums that an operation adds to, call after call. Use it by its names, such as
/// `policy_stats` or `loss_stats`: make or `reset` one each step, and read it by `reduce_stats`.
/// With a `cuda_executor` the sums lie on the device, and serve only that executor's calls.
template <class Accumulator>
class basic_stats {
 public:
  /// What `reduce_stats` returns, such as `policy_summary`.
  using summary_type = typename Accumulator::summary_type;

  /// Starts at zero, in the memory of `exec`.
  template <executor Exec>
  explicit basic_stats(Exec& exec, call_site site = call_site::here());

  /// Sets all sums to zero.
  void reset(call_site site = call_site::here()) { internals_.clear({"reset", site}); }

  /// Adds what `other` holds, exactly as if its calls had added here.
  void merge(const basic_stats& other, call_site site = call_site::here()) {
    internals_.merge({"merge", site}, other.internals_);
  }

 private:
  friend struct detail::access;
  detail::stored_accumulator<Accumulator> internals_;
};

struct reduce_stats_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// The summary of what all ranks have added to their `stats`, which stay as they are.
///
/// One collective. A rank that added nothing takes part like any other. The result has the same
/// bits on every rank, however the rows were ordered, padded, or split over ranks and
/// micro-batches. It waits for a device, and throws the first fault that a kernel noted.
template <executor Exec, class Accumulator>
[[nodiscard]] typename basic_stats<Accumulator>::summary_type reduce_stats(
    Exec& exec, communicator& comm, const basic_stats<Accumulator>& stats,
    const reduce_stats_args& args = {}, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// Where a token was given.
struct token_origin {
  int rank = 0;
  std::int64_t call = 0;  ///< From 0, among that rank's calls with these statistics. At most 16383.
  std::int64_t row = 0;   ///< In that call's operands. This and the column are at most 2^24 - 1.
  std::int64_t column = 0;

  bool operator==(const token_origin&) const = default;
};

/// What every summary counts, over all ranks and micro-batches.
struct batch_counts {
  std::int64_t tokens = 0;  ///< Live tokens.
  std::int64_t rows = 0;    ///< Rows with a live token.
  /// Live tokens with an input that is NaN or infinite. A row in which finite inputs overflow a
  /// loss, a gradient or a statistic has at least one counted too.
  std::int64_t non_finite = 0;
  std::optional<token_origin> first_non_finite = {};
};

/// What `reduce_stats` makes of `loss_stats`.
struct loss_summary : batch_counts {
  double loss = 0;
};

/// The loss and the counts alone. Every loss takes it, and then spends no time on other statistics.
using loss_stats = basic_stats<detail::loss_accumulator>;

/// The type of a `.stats` field. It takes the `Stats` to add to, or a pointer that may be null.
template <class Stats>
using stats_output = detail::stats_field<Stats>;

/// A `stats_output` of a loss, which also takes `loss_stats`.
template <class Stats>
using loss_stats_output = detail::loss_stats_field<Stats>;

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/stats/impl.hpp"
#endif
