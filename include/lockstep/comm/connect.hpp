// Joining the job that a launcher started.
#pragma once

#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/outcome.hpp"
#include "lockstep/launch/rendezvous.hpp"

namespace lockstep {
namespace detail {

inline communicator join_job(const context& call, const communicator_options& options) {
  patience limits(call, options);
  const world_info world = read_world(call);
  std::shared_ptr<const board> shared;
  wait_monitor monitor(call, limits);
  rendezvous meeting(
      call, world, limits.timeout, [&, began = now()](const std::vector<int>& missing) {
        monitor.tick(now() - began, [&] {
          return text("\n  rank ", world.rank, " waits for ",
                      missing.empty() ? "the other ranks" : rank_list(missing), " to join");
        });
      });
  const auto take_seat = [&](descriptor file) {
    shared = std::make_shared<const board>(call, world.size, std::move(file), world.rank);
  };
  if (world.size == 1) {
    shared = std::make_shared<const board>(call, 1);
  } else if (world.rank == 0) {
    take_seat(board::make_file(call, world.size));
    meeting.host(shared->file());
    shared->declare_all_seated();
  } else {
    meeting.join(take_seat);
  }
  return communicator(
      std::make_unique<session>(shared_transport(shared, world.rank), std::move(limits)));
}

}  // namespace detail

/// Joins the ranks that torchrun started on this machine, over shared memory. Without a launcher,
/// the result is a world of one.
///
/// It reads RANK, WORLD_SIZE and MASTER_PORT, and opens no port. Throws `launch_error` for an
/// environment that is contradictory or spans machines, and `timeout_error`, naming the missing
/// ranks, at the deadline.
[[nodiscard]] inline communicator connect(const communicator_options& options = {},
                                          call_site site = call_site::here()) {
  return detail::join_job({"connect", site}, options);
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
