// The definitions of reduce/norm.hpp.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/byte_collectives.hpp"
#include "lockstep/reduce/detail/list_checks.hpp"
#include "lockstep/reduce/detail/norm/cpu.hpp"
#include "lockstep/reduce/norm.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Checks the two lists and joins them. A tensor that is listed again later becomes an empty view.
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

/// The first `sharded_count` of `all` are sharded, and the rest replicated.
template <class Engine>
double global_norm(const collective_call& coll, Engine& engine, view_span all,
                   std::size_t sharded_count) {
  // The ranks' replicated tensors should be equal. Taking the largest sum gives all ranks one
  // answer even if they are not. NaN wins, since its bits compare highest.
  const double replicated = sum_of_squares(coll.call(), engine, all.subspan(sharded_count)).value();
  struct {
    exact_sum sums;
    std::int64_t maxima;
  } accumulator = {sum_of_squares(coll.call(), engine, all.first(sharded_count)),
                   std::bit_cast<std::int64_t>(std::abs(replicated))};
  all_reduce_accumulator(coll, accumulator);
  accumulator.sums.add(std::bit_cast<double>(accumulator.maxima));
  return std::sqrt(accumulator.sums.value());
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
double gradient_norm(Exec& exec, communicator& comm, const gradient_norm_args& args,
                     call_site site) {
  using namespace detail;
  return run_collective({"gradient_norm", site}, comm, [&](const collective_call& coll) {
    const std::vector<any_view> all = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                         Exec::space::value, use::read);
    coll.begin(call_terms{.label = args.label});
    return global_norm(coll, engine_of(exec), all, args.sharded.size());
  });
}

template <executor Exec>
double clip_gradient_norm(Exec& exec, communicator& comm, const clip_gradient_norm_args& args,
                          call_site site) {
  using namespace detail;
  return run_collective({"clip_gradient_norm", site}, comm, [&](const collective_call& coll) {
    const double most =
        require_between(coll.call(), "max_norm", args.max_norm, 0, infinity, "0 or more");
    const std::vector<any_view> all = distinct_gradients(coll.call(), args.sharded, args.replicated,
                                                         Exec::space::value, use::write);
    const std::string remark = text("max_norm=", most);
    coll.begin(call_terms{.label = args.label, .remark = remark});
    const double norm = global_norm(coll, engine_of(exec), all, args.sharded.size());
    if (norm > most && std::isfinite(norm))
      scale_tensors(coll.call(), engine_of(exec), all, most / norm);
    return norm;
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
