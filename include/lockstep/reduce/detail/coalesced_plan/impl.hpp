// Making the plan of a coalesced collective.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/core/detail/digest.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/coalesced_plan.hpp"
#include "lockstep/reduce/detail/list_checks.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
std::int64_t digest_of_shape(const any_view& values) noexcept {
  digest contents;
  contents.add(static_cast<std::int64_t>(values.type())).add(values.rank());
  for (const std::int64_t extent : values.extents()) contents.add(extent);
  return contents.value();
}

LOCKSTEP_LAZY
list_plan make_list_plan(const call_info& call, const tensor_list& tensors, memory_space space,
                         use usage, std::int64_t bucket_bytes, int ranks) {
  list_plan plan{space, usage, require_at_least(call, "bucket_bytes", bucket_bytes, 0), ranks};
  require_each_usable(call, "tensors", tensors, {space, holds::anything, per::anything, usage});
  const auto name_at = [](std::size_t i) { return text("tensors[", i, "]"); };
  const std::vector<bool> repeated = usage == use::write ? find_repeats(call, tensors, name_at)
                                                         : std::vector<bool>(tensors.size());
  digest contents;
  for (const any_view& values : tensors) contents.add(digest_of_shape(values));
  plan.list_digest = contents.value();
  plan.buckets = plan_buckets(tensors, {bucket_bytes, ranks}, call.site);
  plan.sources.reserve(tensors.size());
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) plan.sources.push_back(tensors[index]);
  }
  std::size_t at = 0;
  for (const bucket& next : plan.buckets) {
    for (const std::size_t index : next.members) {
      if (repeated[index]) {
        if (plan.targets.empty()) plan.targets = std::vector<any_view>(plan.sources);
        plan.targets[at] = {};
      }
      ++at;
    }
  }
  return plan;
}

/// The most that the tensors allow. Read-only ones can still be gathered.
inline use widest_usage(view_span tensors) noexcept {
  for (const any_view& values : tensors) {
    if (!values.is_writable() && values.size() > 0) return use::read;
  }
  return use::write;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
coalesced_plan::coalesced_plan(const communicator& comm, const tensor_list& tensors,
                               const coalesced_plan_options& options, call_site site)
    : internals_(detail::make_list_plan({"coalesced_plan", site}, tensors,
                                        tensors.empty() ? memory_space::host : tensors[0].space(),
                                        detail::widest_usage(tensors), options.bucket_bytes,
                                        comm.size())) {
  internals_.name = options.name;
  if (!options.name.empty() || comm.size() == 1) return;
  detail::digest addresses;
  for (const any_view& values : tensors) {
    addresses.add(reinterpret_cast<std::intptr_t>(detail::bytes_of(values)));
    for (const std::int64_t stride : values.strides()) addresses.add(stride);
  }
  const std::int64_t layout =
      detail::digest().add(internals_.list_digest).add(internals_.bucket_bytes).value();
  internals_.order = detail::access::internals(comm).get()->add_plan(layout, addresses.value());
}

}  // namespace lockstep
