// Joining the job that a launcher started.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/bootstrap/unix_rendezvous.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/transport/tcp/transport.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
std::shared_ptr<const shm_segment> share_memory(const call_info& call, const world_info& world,
                                                const timeouts& limits) {
  if (world.size == 1) return std::make_shared<const shm_segment>(call, 1);
  std::shared_ptr<const shm_segment> shared;
  wait_monitor monitor(call, limits);
  rendezvous<> meeting(
      call, world, limits.timeout, [&, began = now()](const std::vector<int>& missing) {
        monitor.tick(now() - began, [&] {
          return text("\n  rank ", world.rank, " waits for ",
                      missing.empty() ? "the other ranks" : rank_list(missing), " to join");
        });
      });
  const auto take_seat = [&](descriptor file) {
    shared = std::make_shared<const shm_segment>(call, world.size, std::move(file), world.rank);
  };
  if (world.rank == 0) {
    take_seat(shm_segment::make_file(call, world.size));
    meeting.host(shared->file());
    shared->declare_all_seated();
  } else {
    meeting.join(take_seat);
  }
  return shared;
}

LOCKSTEP_LAZY
transport meet_over_tcp(const call_info& call, const meeting_terms& terms, const timeouts& limits) {
  const world_description& world = terms.world;
  wait_monitor monitor(call, limits);
  place_on_link place =
      tcp_bootstrap<>(call, terms, limits.timeout, [&, began = now()](const auto& describe) {
        monitor.tick(now() - began, describe);
      }).join();
  const bool shares_memory = place.machines == 1 && world.size <= most_local_ranks;
  const auto link = std::make_shared<tcp_failure_channel<>>(
      std::move(place), world.rank, world.size, shares_memory ? 0 : limits.timeout);
  if (!shares_memory) return tcp_transport(link);
  const world_info here{world.rank, world.size, world.master_port.value_or(0),
                        digest().add(terms.relay_name()).value()};
  // The port stays open, so that whoever comes late is told why not.
  const auto both = std::make_shared<std::pair<std::shared_ptr<const shm_segment>, decltype(link)>>(
      share_memory(call, here, limits), link);
  return shm_transport({both, both->first.get()}, world.rank);
}

LOCKSTEP_LAZY
transport meet(const call_info& call, const world_description& world, const timeouts& limits) {
  if (const auto terms = plan_meeting(call, world, limits.timeout)) {
    return meet_over_tcp(call, *terms, limits);
  }
  return shm_transport(share_memory(call, local_world(call, world), limits), world.rank);
}

/// Without a `world`, it is the launcher's.
LOCKSTEP_LAZY
communicator join_job(const call_info& call, const communicator_options& options,
                      const std::optional<world_description>& world = {}) {
  timeouts limits(call, options);
  transport backend = meet(call, world ? *world : describe_world(call), limits);
  return access::make<communicator>(
      std::make_unique<checked_group>(std::move(backend), std::move(limits)));
}

}  // namespace detail

/// Joins the ranks that a launcher started: torchrun, DeepSpeed, Accelerate, Open MPI, MPICH or
/// Slurm. Without a launcher, the result is a world of one.
///
/// On one machine the ranks share memory, and no port is opened unless LOCKSTEP_PORT names one.
/// Several machines meet over TCP at MASTER_ADDR; the rank that carries a machine's link then
/// waits, when its communicator ends, for the ranks that still need it.
///
/// Throws `launch_error` for a contradictory environment or a rendezvous that refuses this rank,
/// and `timeout_error`, naming the missing ranks, at the deadline.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect(const communicator_options& options = {},
                                   call_site site = call_site::here()) {
  return detail::join_job({"connect", site}, options);
}

/// `connect` for a world that the caller describes, as from `world_from_hosts` or a scheduler of
/// its own. All ranks must give the same `size` and `job`, and two jobs on one machine different
/// ones. Throws `argument_error` for a description that contradicts itself.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect_as(const world_description& world,
                                      const communicator_options& options = {},
                                      call_site site = call_site::here()) {
  const detail::call_info call{"connect_as", site};
  detail::require_consistent(call, world);
  return detail::join_job(call, options, world);
}

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(Body&& body, const communicator_options& options = {},
         call_site site = call_site::here()) {
  const std::exception_ptr thrown =
      detail::run_rank(detail::join_job({"run", site}, options), std::ref(body));
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace lockstep
