// Chooses the rendezvous and the transport for a job, and builds its communicator.
#pragma once

#include <exception>
#include <memory>
#include <utility>

#include "lockstep/comm/connect.hpp"
#include "lockstep/comm/detail/bootstrap/remote_rank_probe.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_bootstrap.hpp"
#include "lockstep/comm/detail/bootstrap/unix_rendezvous.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/transport/shm/transport.hpp"
#include "lockstep/comm/detail/transport/tcp/transport.hpp"

namespace lockstep {
namespace detail {

/// Runs the Unix rendezvous, and maps rank 0's memory. Null if this is rank 0, and `gives_up`.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::shared_ptr<const shm_segment> share_memory(const call_info& call,
                                                              const local_job& job,
                                                              const timeouts& limits,
                                                              function_ref<bool()> gives_up) {
  if (job.size == 1) return std::make_shared<const shm_segment>(call, job.size);
  unix_rendezvous rendezvous(call, job, limits);
  descriptor file = job.rank == 0 ? shm_segment::make_file(call, job.size) : rendezvous.join();
  auto shared = std::make_shared<const shm_segment>(call, job.size, std::move(file), job.rank);
  if (job.rank == 0) {
    // Each rank disconnects only when it has locked its byte of the file, as here.
    if (!rendezvous.serve(shared->file(), gives_up)) return nullptr;
    shared->mark_all_attached();
  }
  return shared;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD transport connect_over_tcp(const call_info& call, const tcp_config& config,
                                         const timeouts& limits) {
  const world_description& world = config.world;
  const auto link = std::make_shared<tcp_failure_channel>(
      world.rank, world.size,
      [&](link_endpoint& endpoint) { tcp_bootstrap(call, config, limits, endpoint).join(); });
  if (link->machines() > 1 || world.size > most_local_ranks) {
    link->with_client([&](relay_client& client) { client.set_grace_period(limits.timeout); });
    return tcp_transport(link);
  }
  const local_job job{world.rank, world.size, world.master_port.value_or(0),
                      digest().add(config.relay_name()).value()};
  // The segment keeps the link alive, so that the port stays open to tell a late process why not.
  const auto shared = share_memory(call, job, limits, [] { return false; });
  const auto keep_alive = [shared, link](const shm_segment* /*segment*/) {};
  return shm_transport({shared.get(), keep_alive}, world.rank);
}

LOCKSTEP_LAZY
LOCKSTEP_COLD transport connect_world(const call_info& call, const world_description& world,
                                      const timeouts& limits) {
  if (!needs_tcp(call, world)) {
    remote_rank_probe probe(world);
    auto shared = share_memory(call, describe_local_job(call, world), limits,
                               [&] { return probe.has_caller(); });
    if (shared) return shm_transport(std::move(shared), world.rank);
  }
  return connect_over_tcp(call, make_tcp_config(call, world, limits.timeout), limits);
}

/// If `given` is null, the world is the launcher's.
LOCKSTEP_LAZY
LOCKSTEP_COLD communicator join_job(const call_info& call, const communicator_options& options,
                                    const world_description* given = nullptr) {
  timeouts limits(call, options);
  const world_description world = given != nullptr ? *given : describe_world(call);
  transport backend = connect_world(call, world, limits);
  return make_communicator(std::move(backend), std::move(limits));
}

LOCKSTEP_LAZY
void require_consistent(const call_info& call, const world_description& world) {
  require_from_to(call, "world.launcher", static_cast<int>(world.launcher), 0,
                  int{std::ssize(launchers)} - 1);
  require_from_to(call, "world.size", world.size, 1, most_ranks);
  require_from_to(call, "world.rank", world.rank, 0, world.size - 1);
  require_from_to(call, "world.local_size", world.local_size.value_or(1), 1, world.size);
  require_from_to(call, "world.master_port", world.master_port.value_or(0), 0, 65535);
  if (!world.master_address.empty() && !is_host_name(world.master_address)) {
    call.refuse("world.master_address", quoted(world.master_address),
                "give one host name or IP address, without a port");
  }
}

LOCKSTEP_LAZY_DEFINITION
void run_connected(const call_info& call, function_ref<void(communicator&)> body,
                   const communicator_options& options) {
  const std::exception_ptr thrown = run_rank(join_job(call, options), body);
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
communicator connect(const communicator_options& options, call_site site) {
  return detail::join_job({"connect", site}, options);
}

LOCKSTEP_LAZY_DEFINITION
communicator connect_as(const world_description& world, const communicator_options& options,
                        call_site site) {
  const detail::call_info call{"connect_as", site};
  detail::require_consistent(call, world);
  return detail::join_job(call, options, &world);
}

}  // namespace lockstep
