// The definitions of mpi.hpp: they duplicate the user's communicator, and build a transport on it.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/transport/mpi/finalize.hpp"
#include "lockstep/comm/detail/transport/mpi/transport.hpp"
#include "lockstep/mpi.hpp"

namespace lockstep {
namespace detail {

/// `MPI_Comm_dup` with a deadline. The duplicate keeps our messages apart from the program's.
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
  const auto try_finish = [&](double seconds) {
    for (const double until = now() + seconds; !is_complete(copy->request);) {
      if (now() >= until) return false;
      back_off(monitor.waited());
    }
    return true;
  };
  const auto time_out = [&] {
    const std::string message =
        text("the ranks did not all join within ", limits.timeout, " s", details);
    throw_failure(call, failure_record::of_timeout({}, limits.timeout, message), 0);
  };
  try {
    monitor.run(try_finish, time_out, [&] { return details; });
  } catch (...) {
    never_free(std::move(copy));  // The request cannot be cancelled, and may yet write its result.
    throw;
  }
  return copy->comm;
}

inline communicator join_over_mpi(const call_info& call, MPI_Comm comm,
                                  const communicator_options& options) {
  timeouts limits(call, options);
  if (!mpi_is_running()) refuse_stopped_mpi(call);
  if (comm == MPI_COMM_NULL) call.refuse("comm", "MPI_COMM_NULL", "give one that holds this rank");
  int is_intercommunicator = 0;
  MPI_Comm_test_inter(comm, &is_intercommunicator);
  if (is_intercommunicator != 0) {
    call.refuse("comm", "an intercommunicator", "merge it with MPI_Intercomm_merge");
  }
  const auto failures = std::make_shared<mpi_failure_channel>(duplicate(call, comm, limits));
  close_at_finalize(failures, limits.timeout);
  const int tag = failures->new_tags(call);  // The first, so the same on all ranks.
  std::vector<mpi_address> members(to_size(failures->size()));
  for (int rank = 0; rank < failures->size(); ++rank) members[to_size(rank)] = {rank, tag};
  return make_communicator(
      mpi_rounds::make(call, failures, members, failures->rank(), world_channel),
      std::move(limits));
}

}  // namespace detail

namespace mpi {

inline communicator connect(MPI_Comm comm, const communicator_options& options, call_site site) {
  return detail::join_over_mpi({"mpi::connect", site}, comm, options);
}

template <rank_body Body>
void run(MPI_Comm comm, Body&& body, const communicator_options& options, call_site site) {
  const std::exception_ptr thrown =
      detail::run_rank(detail::join_over_mpi({"mpi::run", site}, comm, options),
                       [&](communicator& joined) { std::invoke(body, joined); });
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace mpi
}  // namespace lockstep
