#include "comm/mpi_loans.hpp"

#include <algorithm>
#include <lockstep/comm/detail/transport/mpi/requests.hpp>
#include <string>
#include <vector>

namespace {

struct loan {
  /// Null once it is freed, which leaves the buffer with MPI for good.
  const MPI_Request* request;
  const char* buffer;
  std::string contents;
  double due;

  [[nodiscard]] bool has_changed() const {
    return contents != std::string_view(buffer, contents.size());
  }
};

loan_audit* audit = nullptr;
double delay = 0;
std::vector<loan> loans;

auto loan_of(const MPI_Request* request) {
  return std::ranges::find_if(loans, [&](const loan& each) { return each.request == request; });
}

}  // namespace

loan_audit audit_loans(double seconds, const std::function<void()>& body) {
  loan_audit found;
  audit = &found;
  delay = seconds;
  body();
  audit = nullptr;
  found.changed += static_cast<int>(std::ranges::count_if(loans, &loan::has_changed));
  loans.clear();
  return found;
}

// NOLINTBEGIN(*-identifier-naming, *-parameter-name): these are MPI's.
int MPI_Isend(const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (audit != nullptr && type == MPI_BYTE) {
    const auto* const bytes = static_cast<const char*>(buffer);
    ++audit->sends;
    loans.push_back({request, bytes, {bytes, bytes + count}, lockstep::detail::now() + delay});
  }
  return PMPI_Isend(buffer, count, type, to, tag, comm, request);
}

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  const auto open = loan_of(request);
  if (open == loans.end()) return PMPI_Test(request, done, status);
  *done = 0;
  if (lockstep::detail::now() < open->due) return MPI_SUCCESS;
  const int code = PMPI_Test(request, done, status);
  if (*done != 0) {
    audit->changed += open->has_changed() ? 1 : 0;
    loans.erase(open);
  }
  return code;
}

int MPI_Request_free(MPI_Request* request) {
  if (const auto open = loan_of(request); open != loans.end()) open->request = nullptr;
  return PMPI_Request_free(request);
}
// NOLINTEND(*-identifier-naming, *-parameter-name)
