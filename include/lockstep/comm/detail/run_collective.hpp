// What the definition of every collective needs: `run_collective`, `collective_call`, `call_terms`
// and the data plane. It brings none of the checks or transports.
#pragma once

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/detail/group.hpp"
#include "lockstep/core/detail/access.hpp"

namespace lockstep {
class communicator;
}  // namespace lockstep

namespace lockstep::detail {

/// The group that a collective may use, or null for `local`. `Communicator` is `communicator`,
/// which may still be incomplete here.
template <class Communicator>
group* group_of(const call_info& call, Communicator& comm) {
  const group_handle& handle = access::internals(comm);
  if (handle.is_local()) return nullptr;
  if (handle.get() == nullptr) {
    call.refuse("comm", "moved from", "use the communicator that it was moved to");
  }
  if (handle.get()->has_left()) {
    call.refuse("comm", "one that this rank has left", "call leave after the last collective");
  }
  return handle.get();
}

/// The start of every blocking collective. It is not inlined, so that all share one copy.
template <class Communicator>
__attribute__((noinline)) group* enter_group(const call_info& call, Communicator& comm) {
  group* const entered = group_of(call, comm);
  if (entered != nullptr) entered->enter(call);
  return entered;
}

/// Runs `body(coll)` on the calling thread, after the communicator's asynchronous calls. `body`
/// validates, begins and exchanges. Whatever it throws fails the job, so that no peer is left
/// waiting for this rank.
template <class Body>
LOCKSTEP_INLINE decltype(auto) run_collective(const call_info& call, communicator& comm,
                                              const Body& body) {
  const collective_call coll(call, enter_group(call, comm));
  try {
    return body(coll);
  } catch (...) {
    coll.fail_and_rethrow();
  }
}

}  // namespace lockstep::detail

// Last, since communicator.hpp ends with the definition of `barrier`, which needs the above.
#include "lockstep/comm/communicator.hpp"
