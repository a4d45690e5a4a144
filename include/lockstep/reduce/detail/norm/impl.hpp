// The definitions of reduce/norm.hpp.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/reduce/detail/list_checks.hpp"
#include "lockstep/reduce/detail/norm/cpu.hpp"
#include "lockstep/reduce/detail/norm/formula.hpp"
#include "lockstep/reduce/norm.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// A call's three lists, one after the other. A tensor that is listed again later is an empty view.
struct gradient_lists {
  std::vector<any_view> all;
  std::size_t replicated_from;
  std::size_t uncounted_from;

  [[nodiscard]] bool has_replicas() const noexcept { return uncounted_from > replicated_from; }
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

/// This rank's sums of squares, in the executor's memory.
struct rank_squares {
  template <class Engine>
  rank_squares(const call_info& call, Engine& engine, const gradient_lists& lists)
      : merged(call, engine), unsharded(call, engine) {
    const auto add = [&](std::size_t begin, std::size_t end, exact_sum* total) {
      add_squares(call, engine, view_span(lists.all).subspan(begin, end - begin), total);
    };
    add(0, lists.replicated_from, &merged_at()->sums);
    add(lists.replicated_from, lists.uncounted_from, &unsharded_at()->sums.replicated);
    add(lists.uncounted_from, lists.all.size(), &unsharded_at()->sums.uncounted);
  }

  norm_accumulator* merged_at() noexcept {
    return static_cast<norm_accumulator*>(merged.target().words);
  }
  unsharded_squares* unsharded_at() noexcept {
    return static_cast<unsharded_squares*>(unsharded.target().words);
  }

  stored_accumulator<norm_accumulator> merged;
  stored_accumulator<unsharded_squares> unsharded;
};

/// The norm on the host. It waits for a device.
template <class Engine>
double global_norm(const collective_call& coll, Engine& engine, const gradient_lists& lists) {
  const rank_squares own(coll.call(), engine, lists);
  norm_accumulator all = own.merged.read(coll.call());
  own.unsharded.read(coll.call()).add_to(all, coll.rank(), lists.has_replicas());
  all_reduce_accumulator(coll, all);
  const replica_range& range = all.maxima;
  if (std::isfinite(range.most()) &&
      std::sqrt(range.most()) > replica_tolerance * std::sqrt(range.least()))
    warn_of_unequal_replicas(coll, range);
  return all.take_norm();
}

/// Checks what both forms of clipping take.
template <class Args>
gradient_lists lists_to_clip(const call_info& call, const Args& args, memory_space space) {
  require_between(call, "max_norm", args.max_norm, 0, infinity, "0 or more");
  return distinct_gradients(call, args.sharded, args.replicated, args.uncounted, space, use::write);
}

LOCKSTEP_LAZY
void require_norm_output(const call_info& call, const any_view& norm, const gradient_lists& lists) {
  if (norm.type() != dtype::f32 && norm.type() != dtype::f64)
    call.refuse("norm", name_of(norm.type()), "give an f32 or an f64");
  if (norm.size() != 1)
    call.refuse_shape("norm", norm.shape_text(), "must hold", "1 element", "slice it");
  for (const any_view& values : lists.all) {
    if (overlap(norm, values)) refuse_overlap(call, "norm", "a gradient");
  }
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
    const gradient_lists lists = lists_to_clip(coll.call(), args, Exec::space::value);
    const std::string remark = text("max_norm=", double{args.max_norm});
    coll.begin(call_terms{.label = args.label, .remark = remark});
    const double norm = global_norm(coll, engine_of(exec), lists);
    const double factor = clipping_factor(norm, args.max_norm);
    if (factor != 1) scale_tensors(coll.call(), engine_of(exec), lists.all, {factor});
    return norm;
  });
}

template <executor Exec>
void clip_gradients(Exec& exec, communicator& comm,
                    const clip_gradients_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"clip_gradients", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    const gradient_lists lists = lists_to_clip(call, args, Exec::space::value);
    const any_view& norm = usable(call, "norm", args.norm);
    require_norm_output(call, norm, lists);
    engine.probe()(call, "norm", norm);
    const std::string remark = text("max_norm=", double{args.max_norm});
    coll.begin(call_terms{.label = args.label, .remark = remark});

    rank_squares own(call, engine, lists);
    for_each_index(
        call, engine, 1,
        add_unsharded{own.unsharded_at(), own.merged_at(), coll.rank(), lists.has_replicas()});
    all_reduce_stored(coll, engine, own.merged);
    workspace_scope scope(call, engine.workspace);
    auto* const factor = scope.take<double>(1);
    for_each_index(call, engine, 1,
                   write_norm_and_factor{own.merged_at(), args.max_norm, norm.data(),
                                         norm.type() == dtype::f64, factor});
    scale_tensors(call, engine, lists.all, {1, factor});
    engine.conclude(call);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
