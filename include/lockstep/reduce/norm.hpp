// The norm of a whole model's gradient, wherever its parts lie, and clipping by it.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"
#include "lockstep/reduce/detail/exchange.hpp"
#include "lockstep/reduce/detail/norm/cpu.hpp"

namespace lockstep {

/// Tensors are f32, bf16, f16 or f64. One that is listed twice counts once.
struct gradient_norm_args {
  /// This rank's own part of the model, as under ZeRO or tensor parallelism. The lists may differ.
  tensor_list sharded = {};
  /// What every rank holds alike, as after an all-reduce. It counts once.
  tensor_list replicated = {};
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

struct clip_gradient_norm_args {
  tensor_list sharded = {};  ///< As in `gradient_norm_args`.
  tensor_list replicated = {};
  real max_norm;
  std::string_view label = {};
};

namespace detail::inline LOCKSTEP_BUILD {

/// The two lists end to end, with repeats emptied.
LOCKSTEP_LAZY
std::vector<any_view> distinct_gradients(const call_info& call, view_span sharded,
                                         view_span replicated, memory_space space, use usage) {
  std::vector<any_view> all(sharded.begin(), sharded.end());
  all.insert(all.end(), replicated.begin(), replicated.end());
  const auto name = [&](std::size_t i) {
    return i < sharded.size() ? text("sharded[", i, "]")
                              : text("replicated[", i - sharded.size(), "]");
  };
  require_each_usable(call, "sharded", sharded, {space, holds::anything, per::anything, usage});
  require_each_usable(call, "replicated", replicated,
                      {space, holds::anything, per::anything, usage});
  const std::vector<bool> repeated = find_repeats(call, all, name);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!is_real(all[i].type()) && all[i].type() != dtype::f64) {
      call.refuse(name(i), name_of(all[i].type()), "list only f32, bf16, f16 and f64 tensors");
    }
    if (repeated[i]) all[i] = {};
  }
  return all;
}

template <class Engine>
double global_norm(const collective_call& coll, Engine& engine, view_span all,
                   std::size_t sharded_count) {
  // The copies should be equal. Their greatest gives all ranks one answer even if they are not, and
  // NaN has the greatest bits of all.
  const double replicated = sum_of_squares(coll.call(), engine, all.subspan(sharded_count)).value();
  struct {
    exact_sum sums;
    std::int64_t peaks;
  } accumulator = {sum_of_squares(coll.call(), engine, all.first(sharded_count)),
                   std::bit_cast<std::int64_t>(std::abs(replicated))};
  all_reduce_accumulator(coll, accumulator);
  accumulator.sums.add(std::bit_cast<double>(accumulator.peaks));
  return std::sqrt(accumulator.sums.value());
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// The Euclidean norm over all ranks' sharded tensors and one copy of the replicated ones, with the
/// same bits on every rank. It is not finite if an element on any rank is not.
template <executor Exec>
[[nodiscard]] double gradient_norm(Exec& exec, communicator& comm, const gradient_norm_args& args,
                                   call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"gradient_norm", site}, comm, [&](const collective_call& coll) {
    const std::vector<any_view> all = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                         space_of<Exec>::value, use::read);
    coll.begin(call_terms{.label = args.label});
    return global_norm(coll, engine_of(exec), all, args.sharded.size());
  });
}

/// Scales all the tensors by `max_norm / norm` if the norm is above `max_norm`, and returns the
/// norm from before. If that is not finite, nothing changes, and every rank can skip the step.
template <executor Exec>
double clip_gradient_norm(Exec& exec, communicator& comm, const clip_gradient_norm_args& args,
                          call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"clip_gradient_norm", site}, comm, [&](const collective_call& coll) {
    const double most =
        require_between(coll.call(), "max_norm", args.max_norm, 0, infinity, "0 or more");
    const std::vector<any_view> all = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                         space_of<Exec>::value, use::write);
    const std::string remark = text("max_norm=", most);
    coll.begin(call_terms{.label = args.label, .remark = remark});
    const double norm = global_norm(coll, engine_of(exec), all, args.sharded.size());
    if (norm > most && std::isfinite(norm))
      scale_tensors(coll.call(), engine_of(exec), all, most / norm);
    return norm;
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
