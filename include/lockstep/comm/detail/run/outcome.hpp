// Runs one rank's body for any of the `run` functions, and says how it ended.
#pragma once

#include <exception>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run/types.hpp"

namespace lockstep::detail {

/// Returns what `body` threw, else the job's `unhandled_error`, which may be null. The other ranks
/// learn of an exception at once.
LOCKSTEP_LAZY
std::exception_ptr run_rank(communicator comm, rank_body_ref body) {
  const group_handle& handle = access::internals(comm);  // The body may move from `comm`.
  try {
    body(comm);
  } catch (...) {
    if (handle.get() != nullptr) handle.get()->fail();
    return std::current_exception();
  }
  const checked_group* const group = as_checked(handle.get());
  return group != nullptr && !group->is_inherited() ? group->job().unhandled_error() : nullptr;
}

}  // namespace lockstep::detail
