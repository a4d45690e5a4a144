// lockstep over MPI. Link the CMake target lockstep::mpi. docs/mpi.md says what MPI cannot promise.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/transport/mpi/transport.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep {
namespace detail {

/// A duplicate, so that the program's messages cannot meet ours. The blocking call has no deadline.
inline MPI_Comm duplicate(const call_info& call, MPI_Comm comm, const timeouts& limits) {
  struct pending_copy {
    MPI_Comm comm;
    MPI_Request request;
  };
  auto copy = std::make_unique<pending_copy>();
  check_mpi(MPI_Comm_idup(comm, &copy->comm, &copy->request), "MPI_Comm_idup");
  wait_monitor monitor(call, limits);
  const char* const details =
      "\n  Not every rank of the MPI communicator has connected, and MPI does not say which.";
  try {
    for (const double began = now(); !is_complete(copy->request); back_off(now() - began)) {
      if (now() - began >= limits.timeout) {
        throw_notice(call,
                     failure_notice::of_timeout(
                         {}, limits.timeout,
                         text("the ranks did not all join within ", limits.timeout, " s", details)),
                     0);
      }
      monitor.tick(now() - began, [&] { return details; });
    }
  } catch (...) {
    never_free(std::move(copy));  // It cannot be cancelled, and may yet write its result.
    throw;
  }
  return copy->comm;
}

inline communicator join_over_mpi(const call_info& call, MPI_Comm comm,
                                  const communicator_options& options) {
  timeouts limits(call, options);
  if (!mpi_is_running()) {
    call.refuse_launch("", "MPI is not running; call this between MPI_Init and MPI_Finalize");
  }
  if (comm == MPI_COMM_NULL) call.refuse("comm", "MPI_COMM_NULL", "give one that holds this rank");
  int joins_two_groups = 0;
  MPI_Comm_test_inter(comm, &joins_two_groups);
  if (joins_two_groups != 0) {
    call.refuse("comm", "an intercommunicator", "merge it with MPI_Intercomm_merge");
  }
  const auto link = std::make_shared<mpi_failure_channel>(duplicate(call, comm, limits));
  const int tag = link->new_tags(call);  // The first, so the same on all ranks.
  std::vector<mpi_rounds::address> members(to_size(link->size()));
  for (int rank = 0; rank < link->size(); ++rank) members[to_size(rank)] = {rank, tag};
  return access::make<communicator>(std::make_unique<checked_group>(
      mpi_rounds::make(call, link, members, link->rank(), world_channel), std::move(limits)));
}

}  // namespace detail

namespace mpi {

/// A communicator for the ranks of `comm`, all of which call this. The program starts and finalises
/// MPI, and may go on using `comm` for itself.
[[nodiscard]] inline communicator connect(MPI_Comm comm, const communicator_options& options = {},
                                          call_site site = call_site::here()) {
  return detail::join_over_mpi({"mpi::connect", site}, comm, options);
}

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(MPI_Comm comm, Body&& body, const communicator_options& options = {},
         call_site site = call_site::here()) {
  const std::exception_ptr thrown =
      detail::run_rank(detail::join_over_mpi({"mpi::run", site}, comm, options), std::ref(body));
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace mpi
}  // namespace lockstep
