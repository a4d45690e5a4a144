// The state of a `coalesced_plan`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lockstep/comm/detail/call_terms.hpp"
#include "lockstep/pack/buckets.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep::detail {

/// A checked list of tensors, sorted into buckets.
struct list_plan {
  memory_space space;  ///< The tensors were checked for this space and `usage`.
  use usage;
  std::int64_t bucket_bytes;
  int ranks;
  std::int64_t list_digest = 0;  ///< Of the dtypes and shapes, in list order.
  std::vector<bucket> buckets = {};
  std::vector<any_view> sources = {};  ///< The tensors to pack, bucket after bucket.
  /// The tensors to unpack into: `sources`, with an empty view for each that is listed again later.
  /// It has no elements if no tensor is repeated.
  std::vector<any_view> targets = {};
  mutable std::vector<any_view> spare_views = {};  ///< Memory that gathers and scatters reuse.
  std::string name = {};
  std::function<plan_order()> order = {};  ///< Set only in an unnamed `coalesced_plan`.
};

}  // namespace lockstep::detail
