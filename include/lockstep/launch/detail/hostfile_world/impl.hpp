// Builds a rank's `world_description` from its place in a pool of hosts.
#pragma once

#include <vector>

#include "lockstep/launch/detail/launcher/impl.hpp"
#include "lockstep/launch/hostfile_world.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
world_description world_from_hosts(const host_pool& pool, int rank, const place_ranks_args& args,
                                   call_site site) {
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
