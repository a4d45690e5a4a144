// The definitions of reduce/norm.hpp.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/list_checks.hpp"
#include "lockstep/reduce/detail/norm/cpu.hpp"
#include "lockstep/reduce/norm.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// A call's three lists, one after the other. A tensor that is listed again later is an empty view.
struct gradient_lists {
  std::vector<any_view> all;
  std::size_t replicated_from;
  std::size_t uncounted_from;
};

LOCKSTEP_LAZY
gradient_lists distinct_gradients(const call_info& call, view_span sharded, view_span replicated,
                                  view_span uncounted, memory_space space, use usage) {
  gradient_lists lists = {{}, sharded.size(), sharded.size() + replicated.size()};
  std::vector<any_view>& all = lists.all;
  const auto append = [&](const char* list_name, view_span list) {
    require_each_usable(call, list_name, list, {space, holds::anything, per::anything, usage});
    all.insert(all.end(), list.begin(), list.end());
  };
  append("sharded", sharded);
  append("replicated", replicated);
  append("uncounted", uncounted);
  const auto name = [&](std::size_t i) {
    if (i < lists.replicated_from) return text("sharded[", i, "]");
    return i < lists.uncounted_from ? text("replicated[", i - lists.replicated_from, "]")
                                    : text("uncounted[", i - lists.uncounted_from, "]");
  };
  const std::vector<bool> repeated = find_repeats(call, all, name);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!is_real(all[i].type()) && all[i].type() != dtype::f64) {
      call.refuse(name(i), name_of(all[i].type()), "list only f32, bf16, f16 and f64 tensors");
    }
    if (!repeated[i]) continue;
    for (std::size_t j = lists.uncounted_from; i < lists.uncounted_from && j < all.size(); ++j) {
      if (same_elements(all[i], all[j]))
        call.refuse(name(j), text("also ", name(i)), "put it in one list only");
    }
    all[i] = {};
  }
  return lists;
}

/// Tensors that differ only by rounding have norms well within this ratio.
inline constexpr double replica_tolerance = 1.01;

/// The ranks' sums of replicated squares, as words that are merged by their maximum.
class replica_range {
 public:
  /// `squares` is not negative. NaN wins, since its bits compare highest.
  replica_range(double squares, int rank, bool has_replicas) noexcept
      : most_(std::bit_cast<std::int64_t>(squares)),
        least_(has_replicas ? INT64_MAX - most_ : 0),
        rank_of_most_((most_ | rank_mask) - rank),
        rank_of_least_((least_ | rank_mask) - rank) {}

  [[nodiscard]] double most() const noexcept { return std::bit_cast<double>(most_); }
  /// Among the ranks that list a replica. NaN if none does.
  [[nodiscard]] double least() const noexcept { return std::bit_cast<double>(INT64_MAX - least_); }
  [[nodiscard]] std::size_t rank_of_most() const noexcept {
    return to_size(~rank_of_most_ & rank_mask);
  }
  [[nodiscard]] std::size_t rank_of_least() const noexcept {
    return to_size(~rank_of_least_ & rank_mask);
  }

 private:
  /// A rank rides in a sum's last bits, so naming it costs no round.
  static constexpr std::int64_t rank_mask = (1 << 24) - 1;

  std::int64_t most_;
  std::int64_t least_;
  std::int64_t rank_of_most_;
  std::int64_t rank_of_least_;
};

/// The first rank warns, once in a job, since the same holds at every step.
LOCKSTEP_LAZY_COLD void warn_of_unequal_replicas(const collective_call& coll,
                                                 const replica_range& range) {
  const std::shared_ptr<job_state>& job = as_checked(coll.group())->shared_job();
  thread_local std::weak_ptr<job_state> warned;
  if (coll.rank() != 0 || warned.lock() == job) return;
  warned = job;
  const std::vector<int> members = coll.members();
  const auto warning = coll.call().make<error>(
      text("the replicated tensors differ: their norm is ", std::sqrt(range.least()), " on rank ",
           members[range.rank_of_least()], " and ", std::sqrt(range.most()), " on rank ",
           members[range.rank_of_most()]),
      "\n  Only the largest counts. All-reduce them first, or list a tensor that only some ranks "
      "hold as .sharded on one of those and as .uncounted on the others.");
  job->limits().warn(warning.what());
}

template <class Engine>
double global_norm(const collective_call& coll, Engine& engine, const gradient_lists& lists) {
  const auto squares_of = [&](std::size_t begin, std::size_t end) {
    return sum_of_squares(coll.call(), engine, view_span(lists.all).subspan(begin, end - begin));
  };
  const double replicated =
      std::abs(squares_of(lists.replicated_from, lists.uncounted_from).value());
  const bool has_replicas = lists.uncounted_from > lists.replicated_from;
  // The ranks' replicated tensors should be equal. Taking the largest sum gives all ranks one
  // answer even if they are not.
  struct {
    exact_sum sums;
    replica_range maxima;
  } accumulator = {squares_of(0, lists.replicated_from), {replicated, coll.rank(), has_replicas}};
  // Or clipping would leave a NaN in one copy of a weight, and the step would not be skipped.
  const double uncounted = squares_of(lists.uncounted_from, lists.all.size()).value();
  if (!std::isfinite(uncounted)) accumulator.sums.add(uncounted);
  all_reduce_accumulator(coll, accumulator);
  const replica_range& range = accumulator.maxima;
  const double most = range.most();
  if (std::isfinite(most) && std::sqrt(most) > replica_tolerance * std::sqrt(range.least()))
    warn_of_unequal_replicas(coll, range);
  accumulator.sums.add(most);
  return std::sqrt(accumulator.sums.value());
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
double gradient_norm(Exec& exec, communicator& comm, const gradient_norm_args& args,
                     call_site site) {
  using namespace detail;
  return run_collective({"gradient_norm", site}, comm, [&](const collective_call& coll) {
    const gradient_lists lists = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                    args.uncounted, Exec::space::value, use::read);
    coll.begin(call_terms{.label = args.label});
    return global_norm(coll, engine_of(exec), lists);
  });
}

template <executor Exec>
double clip_gradient_norm(Exec& exec, communicator& comm, const clip_gradient_norm_args& args,
                          call_site site) {
  using namespace detail;
  return run_collective({"clip_gradient_norm", site}, comm, [&](const collective_call& coll) {
    const double most =
        require_between(coll.call(), "max_norm", args.max_norm, 0, infinity, "0 or more");
    const gradient_lists lists = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                    args.uncounted, Exec::space::value, use::write);
    const std::string remark = text("max_norm=", most);
    coll.begin(call_terms{.label = args.label, .remark = remark});
    const double norm = global_norm(coll, engine_of(exec), lists);
    if (norm > most && std::isfinite(norm))
      scale_tensors(coll.call(), engine_of(exec), lists.all, most / norm);
    return norm;
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
