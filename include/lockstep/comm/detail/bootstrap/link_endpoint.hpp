// What the TCP bootstrap leaves with a rank: its connection to the relay, and the threads it runs.
//
// The control link is a tree. Each rank is connected to its machine's relay by a Unix socket, and
// each relay to the master by TCP.
#pragma once

#include <optional>
#include <vector>

#include "lockstep/comm/detail/bootstrap/event_loop.hpp"

namespace lockstep::detail {

/// The members are destroyed from last to first, as they must be.
struct link_endpoint {
  event_loop_owner master_loop;
  event_loop_owner relay_loop;
  std::optional<connection> to_relay;
  int machines = 0;              ///< 0 until this rank has joined.
  int relay_rank = 0;            ///< The rank that runs this machine's relay.
  std::vector<int> local_ranks;  ///< This machine's ranks, ascending.
};

}  // namespace lockstep::detail
