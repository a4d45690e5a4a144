// A world for processes that no launcher describes, such as those that a loop over ssh starts.
#pragma once

#include <optional>

#include "lockstep/launch/hosts.hpp"
#include "lockstep/launch/launcher.hpp"

namespace lockstep {

/// The world in which `rank` has the place that `place_ranks` gives it, for `connect_as`. The
/// master is MASTER_ADDR, else the first host. The job's identity covers every rank's host,
/// MASTER_PORT and LOCKSTEP_JOB. Throws `argument_error` for a rank that the pool lacks.
LOCKSTEP_LAZY
[[nodiscard]] world_description world_from_hosts(const host_pool& pool, int rank,
                                                 const place_ranks_args& args = {},
                                                 call_site site = call_site::here()) {
  const detail::call_info call{"world_from_hosts", site};
  const std::vector<rank_place> places = place_ranks(pool, args, site);
  if (rank < 0 || rank >= std::ssize(places)) {
    call.refuse("rank", detail::text(rank), detail::text("give 0 to ", places.size() - 1));
  }
  const rank_place& mine = places[static_cast<std::size_t>(rank)];
  world_description world{.rank = rank,
                          .size = static_cast<int>(places.size()),
                          .local_rank = mine.local_rank,
                          .local_size = mine.local_size,
                          .node_rank = mine.node_rank,
                          .master_address = detail::read_master_address(call),
                          .master_port = detail::read_master_port(call)};
  if (world.master_address.empty()) world.master_address = places.front().host;
  detail::digest job = detail::identity_of_job(world);
  for (const rank_place& place : places) job.add(place.host);
  world.job = job.value();
  return world;
}

}  // namespace lockstep
