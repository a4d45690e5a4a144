// Checks on a list of tensors, for the coalesced collectives and the gradient norm.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep::detail {

/// Marks each tensor that is listed again later, and refuses any other overlap. Only the last
/// occurrence may be written, or a later bucket would reduce what is reduced already. The earlier
/// ones stay in their buckets all the same, since another rank's tensors may not be tied.
LOCKSTEP_LAZY
std::vector<bool> find_repeats(const call_info& call, view_span tensors,
                               function_ref<std::string(std::size_t)> name_at) {
  std::vector<numbered_range> by_address(tensors.size());
  numbered_range* end = by_address.data();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() > 0) *end++ = {bounds_of(tensors[i]), i};
  }
  sort_by_address(by_address.data(), end);
  std::vector<bool> repeated(tensors.size());
  for (const numbered_range* a = by_address.data(); a != end; ++a) {
    for (const numbered_range* b = a + 1; b != end && b->bounds.begin < a->bounds.end; ++b) {
      const std::size_t earlier = std::min(a->index, b->index);
      const std::size_t later = std::max(a->index, b->index);
      if (same_elements(tensors[earlier], tensors[later])) {
        repeated[earlier] = true;
      } else if (overlap(tensors[earlier], tensors[later])) {
        call.refuse(name_at(later), text("in memory that overlaps ", name_at(earlier)),
                    "list the storage once, or as the same view each time");
      }
    }
  }
  return repeated;
}

LOCKSTEP_LAZY
void require_each_usable(const call_info& call, const char* name, view_span tensors,
                         demands demanded) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_usable(tensors[i], demanded))
      require_usable(call, text(name, "[", i, "]"), tensors[i], demanded);
  }
}

}  // namespace lockstep::detail
