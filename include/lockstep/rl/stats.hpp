// Logged statistics: gathered over micro-batches on each rank, and reduced once a step.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/skeletons/rows.hpp"
#include "lockstep/reduce/detail/exchange.hpp"

namespace lockstep {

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
  std::int64_t tokens = 0;      ///< Live ones.
  std::int64_t rows = 0;        ///< With a live token.
  std::int64_t non_finite = 0;  ///< Live tokens with an input that is NaN or infinite.
  std::optional<token_origin> first_non_finite = {};
};

namespace detail {

/// Every statistic's sums start with these as `counts`, and its peaks with the `first_place` called
/// `non_finite`.
struct count_sums {
  std::int64_t tokens = 0;
  std::int64_t rows = 0;
  std::int64_t non_finite = 0;

  [[nodiscard]] batch_counts summary() const noexcept { return {tokens, rows, non_finite}; }
};

template <class Accumulator, class Row>
LOCKSTEP_PORTABLE void count_row(Accumulator& all, const Row& row,
                                 const flagged_tokens& non_finite) noexcept {
  all.sums.counts.tokens += row.live();
  all.sums.counts.rows += 1;
  if (non_finite.count == 0) return;
  all.sums.counts.non_finite += non_finite.count;
  all.peaks.non_finite.include(row.place().index, row.span().first + non_finite.first);
}

/// The lowest rank's that has one.
LOCKSTEP_LAZY
std::optional<token_origin> first_of_ranks(const collective_call& coll, const first_place& own) {
  int rank = 0;
  for (const first_place& place : coll.share(own)) {
    if (place.exists()) return token_origin{rank, place.call(), place.row(), place.column()};
    ++rank;
  }
  return std::nullopt;
}

}  // namespace detail

/// Running sums that an operation adds to, call after call. Use it by its names, such as
/// `policy_stats` or `loss_stats`: make or `reset` one each step, and read it by `reduce_stats`.
/// With a `cuda_executor` the sums lie on the device, and serve only that executor's calls.
template <class Accumulator>
class basic_stats {
 public:
  template <executor Exec>
  explicit basic_stats(Exec& exec, call_site site = call_site::here())
      : internals_({Accumulator::name, site}, detail::engine_of(exec)) {}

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

namespace detail {

/// Statistics to add to, if any.
template <class Accumulator>
class stats_field {
 public:
  stats_field() = default;
  stats_field(basic_stats<Accumulator>& stats) noexcept { borrow(stats); }
  stats_field(basic_stats<Accumulator>* stats) noexcept {
    if (stats != nullptr) borrow(*stats);
  }

  /// Whether all of `Accumulator` is wanted.
  [[nodiscard]] bool is_whole() const noexcept {
    return target_.layout.bytes == sizeof(Accumulator);
  }

  /// Once for each call, which it counts.
  template <class Engine>
  [[nodiscard]] accumulator_target target(const call_info& call, const Engine& engine) const {
    if (target_.words == nullptr) return {};
    require_owner(call, "stats", owner_, engine.identity());
    return {target_.words, target_.layout, (*calls_)++};
  }

 protected:
  template <class Kept>
  void borrow(basic_stats<Kept>& stats) noexcept {
    target_ = access::internals(stats).target();
    owner_ = access::internals(stats).owner();
    calls_ = &access::internals(stats).calls();
  }

 private:
  accumulator_target target_;
  const void* owner_ = nullptr;
  std::int64_t* calls_ = nullptr;
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// The summary of what all ranks have added to their `stats`, which stay as they are.
///
/// One collective. A rank that added nothing takes part like any other. The result has the same
/// bits on every rank, however the rows were ordered, padded, or split over ranks and
/// micro-batches. It waits for a device, and throws the first fault that a kernel noted.
template <executor Exec, class Accumulator>
[[nodiscard]] auto reduce_stats(Exec& exec, communicator& comm,
                                const basic_stats<Accumulator>& stats,
                                const reduce_stats_args& args = {},
                                call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"reduce_stats", site}, comm, [&](const collective_call& coll) {
    require_owner(coll.call(), "stats", access::internals(stats).owner(),
                  engine_of(exec).identity());
    exec.synchronize(site);
    Accumulator all = access::internals(stats).read(coll.call());
    coll.begin(call_terms{.label = args.label, .reduction = Accumulator::name});
    const first_place own = all.peaks.non_finite;
    // A place alone is not worth a round, since the ranks share theirs if any has one.
    if constexpr (sizeof all.peaks == sizeof own) {
      all_reduce_words(coll, &all, sizeof all.sums, op::sum);
    } else {
      all_reduce_accumulator(coll, all);
    }
    auto summary = all.summary();
    if (summary.non_finite > 0) summary.first_non_finite = first_of_ranks(coll, own);
    return summary;
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
