#include "comm/mpi_send_audit.hpp"

#include <algorithm>
#include <atomic>
#include <lockstep/comm/detail/transport/mpi/requests.hpp>
#include <string>
#include <vector>

namespace {

struct open_send {
  /// Null once it is freed, which leaves the buffer with MPI for good.
  const MPI_Request* request;
  const char* buffer;
  std::string contents;
  double due;

  [[nodiscard]] bool has_changed() const {
    return contents != std::string_view(buffer, contents.size());
  }
};

send_audit* audit = nullptr;
double delay = 0;
std::atomic<int> sends = 0;
std::atomic<int> receives = 0;
std::atomic<int> cancelled = 0;
std::vector<open_send> open_sends;

auto send_of(const MPI_Request* request) {
  return std::ranges::find_if(open_sends,
                              [&](const open_send& each) { return each.request == request; });
}

}  // namespace

send_audit audit_sends(double seconds, const std::function<void()>& body) {
  send_audit found;
  audit = &found;
  delay = seconds;
  body();
  audit = nullptr;
  found.changed += static_cast<int>(std::ranges::count_if(open_sends, &open_send::has_changed));
  open_sends.clear();
  return found;
}

message_counts count_messages() { return {sends, receives, cancelled}; }

// NOLINTBEGIN(*-identifier-naming, *-parameter-name): these are MPI's.
int MPI_Isend(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request) {
  ++sends;
  if (audit != nullptr && type == MPI_BYTE) {
    const auto* const bytes = static_cast<const char*>(buffer);
    ++audit->sends;
    open_sends.push_back(
        {request, bytes, {bytes, bytes + count}, lockstep::detail::steady_seconds() + delay});
  }
  return PMPI_Isend(buffer, count, type, to, tag, comm, request);
}

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  const auto open = send_of(request);
  if (open == open_sends.end()) return PMPI_Test(request, done, status);
  *done = 0;
  if (lockstep::detail::steady_seconds() < open->due) return MPI_SUCCESS;
  const int code = PMPI_Test(request, done, status);
  if (*done != 0) {
    audit->changed += open->has_changed() ? 1 : 0;
    open_sends.erase(open);
  }
  return code;
}

int MPI_Irecv(void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
              MPI_Request* request) {
  ++receives;
  return PMPI_Irecv(buffer, count, type, from, tag, comm, request);
}

int MPI_Cancel(MPI_Request* request) {
  ++cancelled;
  return PMPI_Cancel(request);
}

int MPI_Request_free(MPI_Request* request) {
  if (const auto open = send_of(request); open != open_sends.end()) open->request = nullptr;
  return PMPI_Request_free(request);
}
// NOLINTEND(*-identifier-naming, *-parameter-name)
