// The definitions of tensor/tensor_list.hpp.
#pragma once

#include "lockstep/tensor/tensor_list.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
any_view& tensor_list::spill(std::size_t count) {
  if (count == std::size(few_)) many_.assign(std::begin(few_), std::end(few_));
  return many_.emplace_back();
}

}  // namespace lockstep
