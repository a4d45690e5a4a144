// A rendezvous that takes a stranger's bytes for a length dies with bad_alloc, and one that lacks a
// rank does not say which. This program is the launcher, the ranks and the stranger.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <lockstep/comm/detail/bootstrap/unix_rendezvous.hpp>
#include <lockstep/lockstep.hpp>
#include <string>
#include <thread>
#include <vector>

#include "expect.hpp"

namespace ls = lockstep;

namespace {

/// Sets what torchrun would. No port is opened, and the run id keeps other jobs out of this one.
void describe_job(int ranks) {
  ::setenv("RANK", "0", 1);
  ::setenv("WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  ::setenv("LOCAL_WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  ::setenv("MASTER_PORT", "29500", 1);
  ::setenv("TORCHELASTIC_RUN_ID", ("example-" + std::to_string(::getpid())).c_str(), 1);
}

template <class Body>
pid_t start_rank(int rank, const Body& body) {
  std::cout.flush();
  const pid_t child = ::fork();
  expect(child >= 0, "a new process");
  if (child > 0) return child;
  ::setenv("RANK", std::to_string(rank).c_str(), 1);
  const int status = exit_status_of(body);
  std::cout.flush();
  ::_exit(status);
}

void expect_success(pid_t rank) {
  int status = 0;
  expect(::waitpid(rank, &status, 0) == rank && status == 0, "every rank to succeed");
}

/// Sends `bytes` to this job's rank 0. Only a stranger needs lockstep's internals, for the address.
void be_a_stranger(const std::string& bytes) {
  namespace detail = ls::detail;
  const detail::call_info call{"stranger", {}};
  const detail::unix_address address(
      detail::unix_rendezvous::socket_name(detail::describe_local_job(call, ls::describe_world())));
  detail::descriptor socket;
  for (int attempt = 0; attempt < 3000 && !(socket = address.connect(call)); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  expect(detail::send_packet(socket, bytes), "rank 0 to listen");
  char reply = 0;
  expect(detail::wait_for_socket(socket, 30) && ::read(socket.get(), &reply, 1) == 0,
         "rank 0 to hang up without a reply");
  std::cout << "A stranger sent " << bytes.size() << " bytes, and was dropped.\n";
}

void connect_despite_strangers() {
  describe_job(2);
  const auto add_up = [] {
    ls::communicator comm = ls::connect({.timeout = 60});
    ls::cpu_executor exec;
    ls::tensor<int> sum;
    sum() = 1;
    ls::all_reduce(exec, comm, sum);
    expect(sum() == 2, "one from each rank");
    if (comm.rank() == 0) std::cout << "All " << sum() << " ranks met all the same.\n\n";
  };
  const pid_t first = start_rank(0, add_up);
  be_a_stranger("GET /metrics HTTP/1.1\r\n\r\n");
  be_a_stranger(std::string(8, '\x7F'));  // As a length, this is 9 exabytes.
  const pid_t second = start_rank(1, add_up);
  expect_success(first);
  expect_success(second);
}

void miss_a_rank() {
  describe_job(3);
  const auto join = [] { static_cast<void>(ls::connect({.timeout = 2})); };
  const pid_t other = start_rank(1, [&] {
    expect(error_from<ls::timeout_error>(join).missing == std::vector{2}, "rank 1 to name rank 2");
  });
  const auto timeout = error_from<ls::timeout_error>(join);
  std::cout << "Rank 2 of 3 is never started:\n" << timeout.what() << '\n';
  expect(timeout.missing == std::vector{2}, "rank 0 to name rank 2");
  expect_success(other);
}

}  // namespace

int main() {
  return exit_status_of([] {
    connect_despite_strangers();
    miss_a_rank();
  });
}
