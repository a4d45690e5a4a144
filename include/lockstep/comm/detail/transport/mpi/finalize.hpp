// Ends every connection when the program calls MPI_Finalize, which requires that each message has
// been received. MPI first deletes the attributes of MPI_COMM_SELF, and still works meanwhile.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/mpi/failure_channel.hpp"

namespace lockstep::detail {

/// Keeps `channel` until MPI_Finalize, which waits up to `timeout` for its peers' last messages.
LOCKSTEP_SHARED inline void close_at_finalize(std::shared_ptr<mpi_failure_channel> channel,
                                              double timeout) {
  struct registry {
    std::mutex mutex;
    std::vector<std::pair<std::shared_ptr<mpi_failure_channel>, double>> channels;

    static int close_all(MPI_Comm /*comm*/, int /*key*/, void* self, void* /*extra*/) noexcept {
      registry& all = *static_cast<registry*>(self);
      const std::scoped_lock lock(all.mutex);
      // All are closed first, since a peer may be waiting in any of them.
      for (const auto& [each, seconds] : all.channels) each->close();
      const double began = now();
      for (const auto& [each, seconds] : all.channels) each->drain(began + seconds - now());
      return MPI_SUCCESS;
    }
  };
  // Never destroyed, since MPI_Finalize can be called at exit.
  static auto* const all = new registry;
  const std::scoped_lock lock(all->mutex);
  if (all->channels.empty()) {
    int key = MPI_KEYVAL_INVALID;
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, registry::close_all, &key, nullptr),
              "MPI_Comm_create_keyval");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, all), "MPI_Comm_set_attr");
    MPI_Comm_free_keyval(&key);
  }
  all->channels.emplace_back(std::move(channel), timeout);
}

}  // namespace lockstep::detail
