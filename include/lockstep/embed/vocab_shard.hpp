// A vocabulary that is divided among the ranks of a tensor-parallel group.
#pragma once

#include <functional>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep {

/// This rank's part: the entries from `first` on, as many as its operand has. The parts may differ
/// in size and come in any order, but together must cover the vocabulary once.
struct vocab_shard {
  std::reference_wrapper<communicator> group;  ///< Its ranks all have the same tokens.
  integer first;
  integer vocabulary;  ///< The real size. Entries from here on are padding, and are never read.
};

}  // namespace lockstep
