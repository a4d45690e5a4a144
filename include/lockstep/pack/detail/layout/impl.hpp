// The definition of `make_layout` for a list of tensors.
#pragma once

#include <utility>
#include <vector>

#include "lockstep/pack/layout.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
pack_layout make_layout(const tensor_list& tensors, const layout_options& options, call_site site) {
  std::vector<slot> slots;
  slots.reserve(tensors.size());
  for (const any_view& values : tensors) slots.push_back({values.type(), values.size()});
  return {std::move(slots), options, site};
}

}  // namespace lockstep
