// The definitions of comm/communicator.hpp.
#pragma once

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/run_collective.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
void barrier(communicator& comm, const barrier_args& args, call_site site) {
  using namespace detail;
  run_collective({"barrier", site}, comm, [&](const collective_call& coll) {
    coll.begin({.label = args.label, .place = place_rule::any_line});
    coll.exchange();
  });
}

}  // namespace lockstep
