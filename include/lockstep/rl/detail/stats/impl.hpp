// The definitions of rl/stats.hpp: the all-reduce of statistics, and the shared summaries.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/rl/stats.hpp"

namespace lockstep {
namespace detail {

inline batch_counts count_sums::summary() const noexcept { return {tokens, rows, non_finite}; }

inline loss_summary loss_accumulator::summary() const noexcept {
  return {sums.counts.summary(), sums.loss.value()};
}

/// A host copy of any statistics accumulator, so that one collective serves them all.
struct stats_copy {
  const char* name;
  const void* owner;  ///< The executor of the original.
  accumulator_layout layout;
  void* words;
  const count_sums& counts;
  const first_place& non_finite;
};

inline namespace LOCKSTEP_BUILD {

/// Has `read` fill the copy, and merges all ranks' copies into it. Returns the first non-finite
/// token of the lowest rank that has one.
template <class Exec>
std::optional<token_origin> all_reduce_stats(Exec& exec, communicator& comm, const stats_copy& all,
                                             function_ref<void(const call_info&)> read,
                                             std::string_view label, call_site site) {
  std::optional<token_origin> first;
  run_collective({"reduce_stats", site}, comm, [&](const collective_call& coll) {
    require_owner(coll.call(), "stats", all.owner, engine_of(exec).identity());
    exec.synchronize(site);
    read(coll.call());
    coll.begin(call_terms{.label = label, .reduction = all.name});
    const first_place own = all.non_finite;
    const auto [sum_bytes, bytes] = all.layout;
    all_reduce_words(coll, all.words, sum_bytes, op::sum);
    // If `non_finite` is the only maximum it needs no round: the ranks share theirs below.
    if (bytes - sum_bytes > sizeof own)
      all_reduce_words(coll, static_cast<std::byte*>(all.words) + sum_bytes, bytes - sum_bytes,
                       op::max);
    if (all.counts.non_finite == 0) return;
    int rank = 0;
    for (const std::int64_t key : coll.share(detail::bit_cast<std::int64_t>(own))) {
      const auto place = detail::bit_cast<first_place>(key);
      if (!first && place.exists()) first = {rank, place.call(), place.row(), place.column()};
      ++rank;
    }
  });
  return first;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

template <class Accumulator>
template <executor Exec>
basic_stats<Accumulator>::basic_stats(Exec& exec, call_site site)
    : internals_({Accumulator::name, site}, detail::engine_of(exec)) {}

inline namespace LOCKSTEP_ABI {

template <executor Exec, class Accumulator>
typename basic_stats<Accumulator>::summary_type reduce_stats(Exec& exec, communicator& comm,
                                                             const basic_stats<Accumulator>& stats,
                                                             const reduce_stats_args& args,
                                                             call_site site) {
  using namespace detail;
  const auto& stored = access::internals(stats);
  Accumulator all;
  const stats_copy copy{
      Accumulator::name, stored.owner(),       layout_of_accumulator<Accumulator>(), &all,
      all.sums.counts,   all.maxima.non_finite};
  const auto read = [&](const call_info& call) { all = stored.read(call); };
  const std::optional<token_origin> first =
      all_reduce_stats(exec, comm, copy, read, args.label, site);
  auto summary = all.summary();
  summary.first_non_finite = first;
  return summary;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
