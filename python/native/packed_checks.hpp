// The checks of the collectives whose data a process group carries: see _packed.py. They validate
// and compare what the library's own collectives do, and read no element.
#pragma once

#include <nanobind/stl/pair.h>

#include <cstddef>
#include <cstdint>
#include <lockstep/comm/detail/checks/checked_group.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/detail/coalesced/impl.hpp>
#include <lockstep/reduce/detail/collectives/impl.hpp>
#include <utility>
#include <vector>

#include "binding.hpp"
#include "ops/packing.hpp"

namespace binding::packed {

namespace detail = ls::detail;
using checking_call = collective_call<ls::cpu_executor>;

/// Tensors on a GPU take another route than those on the CPU, so the two must never match.
inline void mark_space(const detail::collective_call& coll, ls::memory_space space) {
  if (space == ls::memory_space::host || coll.group() == nullptr) return;
  detail::as_checked(coll.group())->state().mine.mark_on_device();
}

/// `complete(coll, tensor, terms)` adds the terms that are not the tensor's.
template <class Complete>
void check_one(keywords& in, const char* operation, detail::use usage, const Complete& complete) {
  const ls::any_view tensor = in.view("tensor");
  const auto label = in.get<std::string_view>("label");
  const checking_call call(in);
  detail::run_collective({operation, call.site}, call.comm, [&](const auto& coll) {
    detail::require_usable(coll.call(), "tensor", tensor,
                           {tensor.space(), detail::holds::anything, detail::per::anything, usage});
    coll.begin(complete(coll, tensor, detail::terms_for(tensor, label)));
    mark_space(coll, tensor.space());
    coll.agree();
  });
}

inline void check_all_reduce(keywords& in) {
  const auto how = in.get<ls::op>("op");
  check_one(in, "all_reduce", detail::use::write,
            [&](const auto& coll, const auto& tensor, const auto& terms) {
              return detail::reducing(coll.call(), terms, how, "tensor", tensor);
            });
}

inline void check_broadcast(keywords& in) {
  const std::int64_t root = in.get<ls::integer>("root");
  check_one(in, "broadcast", detail::use::write,
            [&](const auto& coll, const auto& /*tensor*/, const auto& terms) {
              return detail::rooted(terms, detail::require_rank(coll, "root", root));
            });
}

inline void check_all_gather(keywords& in) {
  check_one(in, "all_gather", detail::use::read,
            [](const auto& /*coll*/, const auto& /*tensor*/, const auto& terms) { return terms; });
}

/// A tensor's place in the list, and whether the list has it again later.
using member = std::pair<std::size_t, bool>;

/// Returns the buckets, in sending order.
inline std::vector<std::vector<member>> check_all_reduce_coalesced(keywords& in) {
  const std::vector<ls::any_view> tensors = listed_tensors(in);
  const ls::memory_space space = tensors.empty() ? ls::memory_space::host : tensors[0].space();
  const ls::all_reduce_coalesced_args args{FIELD(op), FIELD(bucket_bytes), FIELD(label)};
  const checking_call call(in);
  const detail::call_info named{"all_reduce_coalesced", call.site};
  return detail::run_collective(named, call.comm, [&](const auto& coll) {
    constexpr detail::use usage = detail::use::write;
    const detail::list_plan plan =
        detail::make_list_plan(named, tensors, space, usage, args.bucket_bytes, coll.size());
    detail::begin_with_plan(coll, plan, detail::reducing_list(named, plan, args.label, args.op),
                            space, usage);
    mark_space(coll, space);
    detail::with_list_diagnosis(coll, plan, [] {});
    std::vector<std::vector<member>> buckets;
    std::size_t at = 0;
    for (const ls::bucket& next : plan.buckets) {
      buckets.emplace_back();
      for (const std::size_t index : next.members) {
        const bool repeats = !plan.targets.empty() && plan.targets[at].size() == 0;
        buckets.back().emplace_back(index, repeats);
        ++at;
      }
    }
    return buckets;
  });
}

inline std::int64_t packed_bytes(keywords& in) { return layout_of(in, listed_tensors(in)).bytes(); }

inline void bind(nb::module_& module) {
  def_op(module, "check_all_reduce", check_all_reduce);
  def_op(module, "check_all_reduce_coalesced", check_all_reduce_coalesced);
  def_op(module, "check_all_gather", check_all_gather);
  def_op(module, "check_broadcast", check_broadcast);
  def_op(module, "packed_bytes", packed_bytes);
}

}  // namespace binding::packed
