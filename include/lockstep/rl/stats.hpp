// Logged statistics: gathered over micro-batches on each rank, and reduced once a step.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/exchange.hpp"

namespace lockstep {

/// What every summary counts, over all ranks and micro-batches.
struct batch_counts {
  std::int64_t tokens = 0;      ///< Live ones.
  std::int64_t rows = 0;        ///< With a live token.
  std::int64_t non_finite = 0;  ///< Live tokens with an input that is NaN or infinite.
};

namespace detail {

template <class Row>
LOCKSTEP_PORTABLE void count_row(batch_counts& counts, const Row& row,
                                 std::int64_t non_finite) noexcept {
  counts.tokens += row.live();
  counts.rows += 1;
  counts.non_finite += non_finite;
}

}  // namespace detail

/// Running sums that an operation adds to, call after call. Use it as `policy_stats`,
/// `value_stats`, `loss_stats` or `reward_stats`: make or `reset` one each step, and read it by
/// `reduce_stats`.
/// With a `cuda_executor` the sums lie on the device, and serve only that executor's calls.
template <class Tally>
class basic_stats {
 public:
  template <executor Exec>
  explicit basic_stats(Exec& exec, call_site site = call_site::here())
      : internals_({"stats", site}, detail::engine_of(exec)) {}

  void reset(call_site site = call_site::here()) { internals_.clear({"reset", site}); }

  /// Adds what `other` holds, exactly as if its calls had added here.
  void merge(const basic_stats& other, call_site site = call_site::here()) {
    internals_.merge({"merge", site}, other.internals_);
  }

 private:
  friend struct detail::access;
  detail::kept_tally<Tally> internals_;
};

struct reduce_stats_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

namespace detail {

/// Statistics to add to, if any.
template <class Tally>
class stats_field {
 public:
  stats_field() = default;
  stats_field(basic_stats<Tally>& stats) noexcept { borrow(stats); }
  stats_field(basic_stats<Tally>* stats) noexcept {
    if (stats != nullptr) borrow(*stats);
  }

  /// Whether all of `Tally` is wanted.
  [[nodiscard]] bool is_whole() const noexcept { return target_.layout.bytes == sizeof(Tally); }

  template <class Engine>
  [[nodiscard]] tally_target target(const context& call, const Engine& engine) const {
    if (target_.words != nullptr) require_owner(call, "stats", owner_, engine.identity());
    return target_;
  }

 protected:
  template <class Kept>
  void borrow(basic_stats<Kept>& stats) noexcept {
    target_ = access::internals(stats).target();
    owner_ = access::internals(stats).owner();
  }

 private:
  tally_target target_;
  const void* owner_ = nullptr;
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// The summary of what all ranks have added to their `stats`, which stay as they are.
///
/// One collective. A rank that added nothing takes part like any other. The result has the same
/// bits on every rank, however the rows were ordered, padded, or split over ranks and
/// micro-batches. It waits for a device, and throws the first fault that a kernel noted.
template <executor Exec, class Tally>
[[nodiscard]] auto reduce_stats(Exec& exec, communicator& comm, const basic_stats<Tally>& stats,
                                const reduce_stats_args& args = {},
                                call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"reduce_stats", site}, comm, [&](const collective& step) {
    require_owner(step.call(), "stats", access::internals(stats).owner(),
                  engine_of(exec).identity());
    exec.synchronize();
    Tally all = access::internals(stats).read(step.call());
    step.begin(call_terms{.label = args.label, .reduction = Tally::name});
    all_reduce_tally(step, all);
    return all.summary();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
