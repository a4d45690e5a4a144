// Calls and faults between machines, which are forked processes on loopback, two to a machine.
#include <sys/wait.h>

#include <csignal>
#include <lockstep/comm/detail/bootstrap/connection.hpp>
#include <lockstep/comm/detail/run/outcome.hpp>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <thread>

#include "comm/jobs.hpp"
#include "launch/loopback_job.hpp"
#include "train/toy_model.hpp"

using namespace ls::detail;

namespace {

int64_t sum_of(ls::communicator& comm, int64_t mine) {
  ls::cpu_executor exec;
  auto total = flat_of<int64_t>({static_cast<double>(mine)});
  ls::all_reduce(exec, comm, total);
  return total(0);
}

/// Runs four ranks, of which `victim` is a plain child that sends itself `signal` after a barrier.
/// `check` gets what each of the others throws in the next one.
template <class Error>
void lose_rank(const loopback_job& job, int victim, int signal, double timeout,
               const std::function<void(const Error&)>& check) {
  int lifeline[2];
  REQUIRE(::pipe(lifeline) == 0);
  const pid_t child = ::fork();
  if (child == 0) {
    ::close(lifeline[1]);
    if (victim % 2 == 1) sleep_for(0.1);  // So that the even ranks most likely run the relays.
    ls::communicator comm = ls::connect_as(job.world(victim, 4), test_options());
    ls::barrier(comm);
    // Like a data loader's worker, it outlives the rank until the test ends.
    char nothing = 0;
    if (::fork() == 0) ::_exit(static_cast<int>(::read(lifeline[0], &nothing, 1)));
    std::raise(signal);
    ::_exit(1);
  }
  const descriptor ends[] = {descriptor(lifeline[0]), descriptor(lifeline[1])};
  CHECK_NOTHROW(over_processes::run(3, [&](ls::communicator& script) {
    const int rank = script.rank() + (script.rank() >= victim ? 1 : 0);
    if (rank % 2 == 1) sleep_for(0.1);
    ls::communicator comm = ls::connect_as(job.world(rank, 4), {.timeout = timeout});
    ls::barrier(comm);
    check(thrown_by<Error>([&] { ls::barrier(comm); }));
  }));
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

}  // namespace

TEST_CASE_FIXTURE(loopback_job, "the conformance suite passes between machines") {
  for (const named_check& check : cpu_checks()) {
    INFO(std::string(check.name));
    const auto body = [&](ls::communicator& comm, ls::communicator& /*script*/) {
      EXPECT(comm.transport_name() == "the control link between 3 machines");
      check.run(comm);
    };
    CHECK_NOTHROW(run(5, body, check.options));
  }
}

TEST_CASE_FIXTURE(loopback_job, "gradients are summed in order between machines") {
  CHECK_NOTHROW(run(3, [](ls::communicator& comm, auto&) {
    toy::on_cpu place;
    toy::check_sums(place, comm);
  }));
}

// A stopped rank stops those whose link it carries too, so it has a test of its own below.
TEST_CASE_FIXTURE(loopback_job, "the fault matrix passes between machines") {
  const starter on_machines = [&](int ranks, const rank_function& body, const auto& options) {
    std::vector<child_process> children;
    children.reserve(to_size(ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      children.emplace_back([&] { run_rank(ls::connect_as(world(rank, ranks), options), body); });
    }
    return children;
  };
  for (const int ranks : {3, 8}) {
    for (int kind = 0; kind < static_cast<int>(fault::stop); ++kind) {
      const scenario plan{100 * ranks + kind, start::launched, ranks, static_cast<fault>(kind)};
      CHECK(play(plan, on_machines).complaints == std::string());
    }
  }
}

TEST_CASE_FIXTURE(loopback_job, "groups and messages go on after the ranks that carry them end") {
  CHECK_NOTHROW(run(6, [](ls::communicator& comm, auto&) {
    ls::communicator part = ls::split(comm, {.color = comm.rank() % 2, .key = -comm.rank()});
    ls::cpu_executor exec;
    auto ones = flat_of({1});
    const ls::pending world_sum = ls::all_reduce_async(exec, comm, ones);
    EXPECT(sum_of(part, comm.rank()) == (comm.rank() % 2 == 0 ? 6 : 9));
    world_sum.wait();
    EXPECT(ones(0) == 6);
    if (comm.rank() % 2 == 0) return;
    sleep_for(0.2);
    EXPECT(sum_of(part, 1) == 3);
    flat<float> message(100'000);
    message(99'999) = static_cast<float>(comm.rank());
    if (comm.rank() == 5) ls::send(exec, comm, message, {.to = 3});
    if (comm.rank() == 3) ls::receive(exec, comm, message, {.from = 5});
    EXPECT(message(99'999) == (comm.rank() == 1 ? 1 : 5));
  }));
}

TEST_CASE_FIXTURE(loopback_job, "a reason reaches every machine") {
  for (const int culprit : {0, 1, 2, 3}) {
    CHECK_NOTHROW(run(4, [&](ls::communicator& comm, auto&) {
      if (comm.rank() == culprit) return comm.abort("out of prompts");
      const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
      EXPECT(failure.rank == culprit && failure.reason == "out of prompts");
    }));
  }
}

TEST_CASE_FIXTURE(loopback_job, "a rank that returns early, or leaves a group, is named") {
  for (const int culprit : {0, 1, 2, 3}) {
    CHECK_NOTHROW(run(4, [&](ls::communicator& comm, ls::communicator& script) {
      ls::communicator same = ls::split(comm, {.color = 0});
      if (comm.rank() == culprit) {
        same.leave();
      } else {
        const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(same); });
        EXPECT(failure.rank == culprit);
        EXPECT_SAYS(failure, "left its communicator");
      }
      ls::barrier(script);
    }));
    CHECK_NOTHROW(run(4, [&](ls::communicator& comm, auto&) {
      if (comm.rank() == culprit) return;
      EXPECT(thrown_by<ls::peer_failure>([&] { ls::barrier(comm); }).rank == culprit);
    }));
  }
}

TEST_CASE_FIXTURE(loopback_job, "a death is named, whether or not the rank carried a link") {
  for (const int victim : {0, 1, 2, 3}) {
    lose_rank<ls::peer_failure>(*this, victim, SIGKILL, 120, [&](const auto& failure) {
      EXPECT(failure.rank == victim);
      EXPECT_SAYS(failure, "its process ended");
    });
  }
}

TEST_CASE_FIXTURE(loopback_job, "a stopped rank is slow and not dead, and named at the deadline") {
  for (const int victim : {0, 2}) {
    lose_rank<ls::timeout_error>(*this, victim, SIGSTOP, 2, [&](const auto& late) {
      EXPECT(std::count(late.missing.begin(), late.missing.end(), victim) == 1);
      for (const int rank : late.missing) EXPECT(rank / 2 == victim / 2);
    });
  }
}

TEST_CASE_FIXTURE(loopback_job, "a stopped rank 0 is named by a group that it is not in") {
  const shared_array<std::atomic<pid_t>> master(1);
  // It stops before the group's call, or after the master has said that rank 2 is late.
  for (const double delay : {0.0, 0.3}) {
    const auto body = [&](ls::communicator& comm, ls::communicator& script) {
      ls::communicator part = ls::split(comm, {.color = comm.rank() > 0 ? 1 : 0});
      if (comm.rank() == 0) master[0] = ::getpid();
      ls::barrier(script);
      if (comm.rank() == 0) {
        sleep_for(delay);
        std::raise(SIGSTOP);
        return;
      }
      sleep_for(comm.rank() == 1 ? 0.1 : 0.6);
      const auto late = thrown_by<ls::timeout_error>([&] { ls::barrier(part); });
      comm.rank() == 1 ? signal_to(script, 2) : await_signal(script, 1);
      if (comm.rank() == 2) ::kill(master[0], SIGCONT);
      EXPECT(late.missing == std::vector<int>{0});
      EXPECT_SAYS(late, "rank 0 did not answer", "may be stopped");
    };
    CHECK_NOTHROW(run(3, body, {.timeout = 3}, 1));
  }
}

TEST_CASE_FIXTURE(loopback_job, "a rank proves the token and never sends it") {
  const scoped_variable token("LOCKSTEP_TOKEN", "a long shared secret");
  const descriptor listener = address().listen(port());
  const child_process rank(
      [&] { static_cast<void>(ls::connect_as(world(1, 2, 1), test_options())); });
  REQUIRE(wait_for_socket(listener, 60));
  connection impostor(accept_socket(listener), port());
  std::string heard;
  for (const frame_kind due : {frame_kind::hello, frame_kind::proof}) {
    frame next;
    while (!(next = impostor.next()) && wait_for_socket(impostor.socket(), 60)) {
      REQUIRE(impostor.read() != read_result::end);
    }
    REQUIRE(next.kind == due);
    heard += next.body;
    impostor.send(frame_kind::challenge, body_writer().add("a nonce"));
  }
  CHECK(heard.find("shared secret") == std::string::npos);
}

TEST_CASE_FIXTURE(loopback_job, "under torchrun, LOCKSTEP_PORT cannot name the store's port") {
  const scoped_variable store("TORCHELASTIC_USE_AGENT_STORE", "True");
  ls::world_description place = world(0, 2, 1);
  place.launcher = ls::launcher_kind::torchrun;
  place.master_port = port();
  CHECK_REFUSED(ls::launch_error, static_cast<void>(ls::connect_as(place)),
                "torchrun's store holds");
}
