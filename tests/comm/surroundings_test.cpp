// Jobs in unusual processes: with forked children, closed streams, low limits, and suspended.
#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/async.hpp>
#include <thread>

#include "comm/jobs.hpp"
#include "launch/loopback_job.hpp"

namespace {

/// Forks. In the parent it waits for the child, and sets `status`.
bool is_child(int& status) {
  const pid_t child = ::fork();
  if (child != 0) EXPECT(::waitpid(child, &status, 0) == child);
  return child == 0;
}

void set_limit(int resource, rlim_t value) {
  const rlimit limit = {value, value};
  EXPECT(::setrlimit(resource, &limit) == 0);
}

/// Sets `ulimit -n` to 64, and takes all but `spare` of those for good.
void leave_descriptors(int spare) {
  set_limit(RLIMIT_NOFILE, 64);
  std::vector<int> taken;
  for (int file = 0; (file = ::open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
    taken.push_back(file);
  EXPECT(std::ssize(taken) >= spare);
  for (const int file : std::span(taken).last(static_cast<std::size_t>(spare))) ::close(file);
}

/// Starts a job of two ranks by each way that has processes, and says whether all succeeded.
bool succeeds_every_way(const loopback_job& job, const rank_function& body,
                        const ls::communicator_options& options) {
  ls::run_processes(2, body, options);
  job.run(2, [&](ls::communicator& comm, auto&) { body(comm); }, options, 1);
  const scoped_variable no_port("LOCKSTEP_PORT", "");
  return all_succeed(launch(new_job_name(), 2, body, options));
}

}  // namespace

TEST_CASE("a worker that returns does not hide its rank's death") {
  const auto failure = thrown_by<ls::peer_failure>([] {
    ls::run_processes(2, [](ls::communicator& comm) {
      int status = 0;
      if (comm.rank() == 0 || is_child(status)) return;
      std::raise(SIGKILL);
    });
  });
  CHECK(failure.rank == 1);
  CHECK(unless_it_says(failure, "killed by signal 9") == std::string());
}

TEST_CASE_FIXTURE(loopback_job, "a worker may throw, leave or call, and the job goes on") {
  const auto body = [](ls::communicator& comm) {
    ls::communicator part = ls::split(comm, {.color = 0});
    for (int how = 0; how < 4; ++how) {
      int status = 0;
      ls::cpu_executor exec;
      auto ones = flat_of({1});
      if (comm.rank() == 0) sleep_for(0.05);  // So that rank 1's sum is under way at its fork.
      const ls::pending sum = ls::all_reduce_async(exec, part, ones);
      if (is_child(status)) {
        if (how == 0) throw std::runtime_error("a bad sample");
        if (how == 1) comm.abort("a worker's handler"), comm.leave();
        if (how == 2) {
          EXPECT_SAYS(thrown_by<ls::argument_error>([&] { ls::barrier(comm); }), "a forked child");
          thrown_by<ls::argument_error>([&] { ls::all_reduce_async(exec, part, ones).wait(); });
        }
        return;
      }
      EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == (how == 0 ? 1 : 0));
      sum.wait();
      EXPECT(ones(0) == 2);
      check_all_reduce(comm, 10);
    }
  };
  CHECK(succeeds_every_way(*this, body, {.timeout = 20, .warning_sink = [](std::string_view) {}}));
}

TEST_CASE("a worker may make the collectives of a group of one") {
  CHECK_NOTHROW(over_processes::run(1, [](ls::communicator& comm) {
    int status = 0;
    if (is_child(status)) return check_all_reduce(comm, 10);
    EXPECT(status == 0);
  }));
}

TEST_CASE("a worker's exception is a warning") {
  const shared_array<ls::detail::short_text<256>> said(1);
  ls::run_processes(1,
                    [](ls::communicator&) {
                      if (int status = 0; is_child(status))
                        throw std::runtime_error("a bad sample");
                    },
                    {.warning_sink = [&](std::string_view message) { said[0].assign(message); }});
  CHECK(said[0].view() == "lockstep: a forked child of rank 0 threw: a bad sample");
}

TEST_CASE_FIXTURE(loopback_job, "a job restarts while the workers of a crashed one live on") {
  const shared_array<std::atomic<bool>> is_over(1);
  const auto crash = [&](ls::communicator& comm, auto&) {
    if (::fork() == 0) {
      for (int naps = 0; naps < 3000 && !is_over[0]; ++naps) sleep_for(0.02);
      ::_exit(0);
    }
    ls::barrier(comm);
    std::raise(SIGKILL);
  };
  CHECK_THROWS_AS(run(4, crash, {.timeout = 10}), ls::peer_failure);
  CHECK_NOTHROW(run(4, [](auto& comm, auto&) { check_all_reduce(comm, 10); }, {.timeout = 10}));
  is_over[0] = true;
}

TEST_CASE_FIXTURE(loopback_job, "closed standard streams stay closed, and warnings harm nothing") {
  const auto body = [](ls::communicator& comm) {
    for (const int stream : {0, 1, 2}) EXPECT(::fcntl(stream, F_GETFD) < 0);
    if (comm.rank() == 1) sleep_for(0.2);
    check_all_reduce(comm, 1000);
  };
  CHECK(child_process([&] {
          for (const int stream : {0, 1, 2}) ::close(stream);
          ls::run_threads(2, body, {.timeout = 20, .warn_after = 0.01});
          EXPECT(succeeds_every_way(*this, body, {.timeout = 20, .warn_after = 0.01}));
        }).succeeds());
}

TEST_CASE("a warning to a pipe with no reader ends no rank") {
  CHECK(child_process([] {
          int ends[2];
          EXPECT(::pipe(ends) == 0 && ::dup2(ends[1], 2) == 2 && ::close(ends[0]) == 0);
          std::signal(SIGPIPE, SIG_DFL);
          const auto body = [](ls::communicator& comm) {
            if (comm.rank() == 1) sleep_for(0.2);
            ls::barrier(comm);
          };
          ls::run_processes(2, body, {.timeout = 20, .warn_after = 0.01});
        }).succeeds());
}

TEST_CASE("a job that is suspended past its timeout goes on") {
  const shared_array<std::atomic<int>> started(1);
  const shared_array<std::atomic<bool>> is_resumed(1);
  const auto body = [&](ls::communicator& comm) {
    ls::barrier(comm);
    ++started[0];
    while (comm.rank() == 1 && !is_resumed[0]) sleep_for(0.01);
    check_all_reduce(comm, 10);
  };
  const ls::communicator_options options = {.timeout = 3};
  const std::function<void()> ways[] = {
      [&] { ls::run_threads(2, body, options); },
      [&] { ls::run_threads(2, body, {.timeout = 3, .while_waiting = [] { sleep_for(0.2); }}); },
      [&] { EXPECT(all_succeed(launch(new_job_name(), 2, body, options))); },
      [&] { loopback_job().run(2, [&](auto& comm, auto&) { body(comm); }, options, 1); }};
  std::vector<child_process> jobs;
  for (const auto& way : ways) {
    jobs.emplace_back([&] {
      ::setpgid(0, 0);
      way();
    });
  }
  for (int naps = 0; naps < 3000 && started[0] < 8; ++naps) sleep_for(0.01);
  sleep_for(0.1);
  for (const child_process& job : jobs) ::kill(-job.id(), SIGSTOP);
  sleep_for(4);
  for (const child_process& job : jobs) ::kill(-job.id(), SIGCONT);
  sleep_for(0.3);
  is_resumed[0] = true;
  for (child_process& job : jobs) CHECK(job.succeeds());
}

TEST_CASE("of a gap in which a process did not run, deadlines count about a quarter of a second") {
  const double before = ls::detail::now();
  sleep_for(0.6);
  CHECK(ls::detail::now() - before < 0.25 + 1.0 / 16);  // However long the sleep was.
}

TEST_CASE("a slow while_waiting counts towards the timeout") {
  int calls = 0;
  std::atomic<bool> has_timed_out = false;
  const auto body = [&](ls::communicator& comm) {
    while (comm.rank() == 1 && !has_timed_out) sleep_for(1);
    if (comm.rank() == 0) thrown_by<ls::timeout_error>([&] { ls::barrier(comm); });
    has_timed_out = true;
  };
  ls::run_threads(2, body, {.timeout = 1.5, .while_waiting = [&] { ++calls, sleep_for(1); }});
  CHECK(calls <= 3);
}

TEST_CASE_FIXTURE(loopback_job, "a stopped rank 0 whose window is full has not gone silent") {
  // With this timeout a machine may be silent for 3 s.
  const shared_array<std::atomic<pid_t>> stopped(1);
  const auto body = [&](ls::communicator& comm, ls::communicator& script) {
    if (comm.rank() == 0) stopped[0] = ::getpid();
    ls::barrier(script);
    if (comm.rank() == 0) std::raise(SIGSTOP);
    auto resumed = std::async(std::launch::async, [&] {
      if (comm.rank() != 1) return;
      sleep_for(4.5);
      ::kill(stopped[0], SIGCONT);
    });
    sleep_for(0.2);
    check_all_reduce(comm, 300'000);
    resumed.get();
  };
  CHECK_NOTHROW(run(6, body, {.timeout = 6}, 3));
}

TEST_CASE("two ranks in one process are refused at once") {
  const auto join = [](int rank) {
    return thrown_by<ls::launch_error>([&] {
      static_cast<void>(ls::connect_as(
          {.rank = rank, .size = 2, .local_size = 2, .job = ::getpid()}, test_options()));
    });
  };
  auto other = std::async(std::launch::async, join, 1);
  for (const auto& refusal : {join(0), other.get()}) {
    CHECK(unless_it_says(refusal, "ranks 0 and 1 are threads of one process", "run_threads") ==
          std::string());
  }
}

TEST_CASE("more ranks than open files: every rank is told the limit") {
  const std::string job = new_job_name();
  const shared_array<std::atomic<int>> started(1);
  std::vector<child_process> ranks;
  ranks.reserve(32);
  for (int rank = 0; rank < 32; ++rank) {
    ranks.emplace_back([&] {
      set_limit(RLIMIT_NOFILE, 32);
      pose_as_rank(job, rank, 32);
      for (++started[0]; started[0] < 32;) sleep_for(0.01);
      EXPECT_SAYS(
          thrown_by<ls::launch_error>([] { static_cast<void>(ls::connect({.timeout = 20})); }),
          "32 ranks, but may have 32", "ulimit -n");
    });
  }
  CHECK(all_succeed(std::move(ranks)));
}

TEST_CASE("too few open files between machines: every rank is told the limit") {
  // One rank has room for `spare` more files. It starts first, so it runs its machine's relay.
  const auto check = [](int poor, int per_machine, int spare) {
    const loopback_job job;
    constexpr int size = 16;
    over_processes::run(size, [&](ls::communicator& script) {
      bool has_signalled = script.rank() != poor;
      const auto let_others_start = [&] {
        if (!std::exchange(has_signalled, true)) ls::barrier(script);
      };
      script.rank() == poor ? leave_descriptors(spare) : ls::barrier(script);
      const auto refused = thrown_by<ls::launch_error>([&] {
        static_cast<void>(ls::connect_as(job.world(script.rank(), size, per_machine),
                                         {.timeout = 30, .while_waiting = let_others_start}));
      });
      EXPECT_SAYS(refused, ls::detail::text("rank ", poor, " needs an open file for each"),
                  "may have 64 in all; raise `ulimit -n`");
    });
  };
  std::vector<child_process> jobs;
  jobs.emplace_back([&] { check(0, 1, 14); });  // The master cannot take every machine.
  jobs.emplace_back([&] { check(0, 8, 14); });  // Nor its relay every rank.
  jobs.emplace_back([&] { check(8, 8, 8); });   // Another machine's relay cannot.
  for (child_process& job : jobs) CHECK(job.succeeds());
}

TEST_CASE("a rank between machines names the limit at whichever file it cannot open") {
  std::vector<child_process> ranks;
  for (const int rank : {0, 1}) {
    // Rank 0 needs 11 to reach itself. Another rank needs 6 to dial it.
    for (int spare = 0; spare < (rank == 0 ? 11 : 6); ++spare) {
      ranks.emplace_back([&] {
        const loopback_job job;
        ls::world_description world = job.world(rank, 2, 1);
        world.master_address = "localhost";  // The resolver needs a file too.
        leave_descriptors(spare);
        EXPECT_SAYS(thrown_by<ls::launch_error>(
                        [&] { static_cast<void>(ls::connect_as(world, {.timeout = 30})); }),
                    "raise `ulimit -n`");
      });
    }
  }
  CHECK(all_succeed(std::move(ranks)));
}

TEST_CASE_FIXTURE(loopback_job, "16 open files, and one for each local rank and machine, suffice") {
  CHECK_NOTHROW(over_processes::run(12, [&](ls::communicator& script) {
    leave_descriptors(16 - 3 + 4 + 3);  // Less the standard streams.
    ls::communicator comm = ls::connect_as(world(script.rank(), 12, 4), test_options());
    check_all_reduce(comm, 10);
  }));
}

TEST_CASE_FIXTURE(loopback_job, "strangers that take all of rank 0's open files fail no job") {
  CHECK_NOTHROW(over_processes::run(2, [&](ls::communicator& script) {
    bool has_signalled = script.rank() != 0;
    const auto let_strangers_come = [&](std::string_view warning) {
      // The master itself has answered, so rank 0 has all the files that it needs.
      if (warning.find("waits for rank 1") == std::string_view::npos) return;
      if (!std::exchange(has_signalled, true)) ls::barrier(script);
    };
    script.rank() == 0 ? leave_descriptors(16) : ls::barrier(script);
    std::vector<ls::detail::descriptor> silent;
    while (script.rank() == 1 && silent.size() < 12) silent.push_back(address().connect(port()));
    ls::communicator comm =
        ls::connect_as(world(script.rank(), 2, 1),
                       {.timeout = 60, .warn_after = 0.05, .warning_sink = let_strangers_come});
    check_all_reduce(comm, 10);
  }));
}

TEST_CASE_FIXTURE(loopback_job, "200 groups each have a call under way between machines") {
  const auto body = [](ls::communicator& comm, ls::communicator& script) {
    constexpr int count = 200;
    std::vector<ls::communicator> groups;
    groups.reserve(count);
    for (int i = 0; i < count; ++i) groups.push_back(ls::split(comm, {.color = 0}));
    flat<int> values(count);
    std::vector<ls::pending> sums(count);
    ls::cpu_executor exec;
    if (comm.rank() == 1) await_signal(script, 0);
    for (int i = 0; i < count; ++i) {
      values(i) = i;
      const auto at = static_cast<std::size_t>(i);
      sums[at] = ls::all_reduce_async(exec, groups[at], values.slice(ax::flat{}, i, i + 1));
    }
    if (comm.rank() == 0) {
      sleep_for(0.5);
      signal_to(script, 1);
    }
    for (const ls::pending& sum : sums) sum.wait();
    for (int i = 0; i < count; ++i) EXPECT(values(i) == 2 * i);
  };
  CHECK_NOTHROW(run(2, body, test_options(), 1));
}

TEST_CASE_TEMPLATE("subgroups that have ended give their memory to later ones", Transport,
                   over_threads, over_processes) {
  CHECK(child_process([] {
          set_limit(RLIMIT_FSIZE, 32 << 20);
          Transport::run(3, [](ls::communicator& comm) {
            ls::communicator lasting = ls::split(comm, {.color = 0});
            for (int turn = 0; turn < 200; ++turn) {
              ls::communicator part = ls::split(comm, {.color = comm.rank() > turn % 3 ? 1 : 0});
              check_all_reduce(part, 100);
              check_all_reduce(lasting, 100);
            }
          });
        }).succeeds());
}

TEST_CASE("where SIGCHLD is ignored, a dead rank's status is unknown") {
  CHECK(child_process([] {
          std::signal(SIGCHLD, SIG_IGN);
          ls::run_processes(2, [](ls::communicator& comm) { ls::barrier(comm); });
          EXPECT_SAYS(thrown_by<ls::peer_failure>([] {
                        ls::run_processes(1, [](ls::communicator&) { std::raise(SIGKILL); });
                      }),
                      "its status is unknown", "SIGCHLD");
        }).succeeds());
}
