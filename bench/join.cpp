// One join of forked ranks over loopback, and the checked calls that follow. bench/join runs it.
// Usage: lockstep_join RANKS RANKS_PER_MACHINE, with LOCKSTEP_PORT set.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <lockstep/comm/connect.hpp>
#include <span>
#include <string>

namespace ls = lockstep;

namespace {

constexpr int calls = 30;

struct timing {
  double joined_at;
  double call;        ///< Wall time.
  double background;  ///< CPU time a call, in the threads of the relay and the master.
};

double seconds_on(clockid_t clock) {
  timespec time = {};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

double background_seconds() {
  return seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

timing be_rank(int rank, int size, int per_machine) {
  ls::communicator comm = ls::connect_as({.rank = rank,
                                          .size = size,
                                          .local_size = per_machine,
                                          .node_rank = rank / per_machine,
                                          .master_address = "127.0.0.1"});
  const double joined_at = seconds_on(CLOCK_MONOTONIC);
  ::usleep(500'000);  // Its calls would take the cores from those that are still joining.
  ls::barrier(comm);
  const double began = seconds_on(CLOCK_MONOTONIC);
  const double spent = background_seconds();
  for (int call = 0; call < calls; ++call) ls::barrier(comm);
  const timing mine{joined_at, (seconds_on(CLOCK_MONOTONIC) - began) / calls,
                    (background_seconds() - spent) / calls};
  ls::barrier(comm);
  return mine;
}

}  // namespace

int main(int count, char** words) {
  int gate[2];
  if (count != 3 || ::pipe(gate) != 0) return 2;
  const int size = std::stoi(words[1]);
  const auto ranks = static_cast<std::size_t>(size);
  const std::span timings(
      static_cast<timing*>(::mmap(nullptr, ranks * sizeof(timing), PROT_READ | PROT_WRITE,
                                  MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
      ranks);
  for (int rank = 0; rank < size; ++rank) {
    if (::fork() != 0) continue;
    ::close(gate[1]);
    char nothing = 0;
    if (::read(gate[0], &nothing, 1) != 0) return 1;
    timings[static_cast<std::size_t>(rank)] = be_rank(rank, size, std::stoi(words[2]));
    return 0;
  }
  ::usleep(200'000);
  const double began = seconds_on(CLOCK_MONOTONIC);
  ::close(gate[1]);  // All start at once.
  for (int status = 0; ::wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  double last = 0;
  for (const timing& each : timings) last = std::max(last, each.joined_at);
  std::cout << last - began << ' ' << timings[0].call << ' ' << timings[0].background << '\n';
}
