// Checks on a list of tensors, for the coalesced collectives and the gradient norm.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/tensor/detail/list_overlap.hpp"
#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep::detail {

/// Marks each tensor that is listed again later, and refuses any other overlap. Only the last
/// occurrence may be written, or a later bucket would reduce what is reduced already. The earlier
/// ones stay in their buckets all the same, since another rank's tensors may not be tied.
LOCKSTEP_LAZY
std::vector<bool> find_repeats(const call_info& call, view_span tensors,
                               function_ref<std::string(std::size_t)> name_at) {
  std::vector<bool> repeated(tensors.size());
  for_each_possible_overlap(tensors, [&](std::size_t earlier, std::size_t later) {
    if (same_elements(tensors[earlier], tensors[later])) {
      repeated[earlier] = true;
      return true;
    }
    if (!overlap(tensors[earlier], tensors[later])) return false;
    call.refuse(name_at(later), text("in memory that overlaps ", name_at(earlier)),
                "list the storage once, or as the same view each time");
  });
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
