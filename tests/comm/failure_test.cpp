// How a rank's exception, death, abort or lateness reaches the others and the run function.
#include <chrono>
#include <csignal>
#include <lockstep/comm/detail/checks/wait_monitor.hpp>
#include <lockstep/comm/detail/transport/shm/segment.hpp>
#include <lockstep/comm/mpi_error.hpp>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <thread>

#include "support/transports.hpp"

namespace {

thread_local std::string warnings;

/// Rank 1 does `fault` after one barrier. The others check what they are told, and throw it on.
/// Returns what the run function throws.
template <class Transport, class Thrown, class Fault>
Thrown check_peers_learn(const Fault& fault, const char* reason) {
  const auto memory = ls::detail::map_shared({"test", {}}, sizeof(std::atomic<int>));
  auto& informed = *static_cast<std::atomic<int>*>(memory.get());
  const auto thrown = thrown_by<Thrown>([&] {
    Transport::run(3, [&](ls::communicator& comm) {
      ls::barrier(comm);
      if (comm.rank() == 1) return fault(comm);
      const auto failure = thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
      if (failure.rank == 1 && failure.reason.find(reason) != std::string::npos) ++informed;
      ls::barrier(comm);
    });
  });
  CHECK(informed == 2);
  CHECK_SAYS(thrown, reason);
  return thrown;
}

void wait_for_failure(const ls::communicator& comm) {
  while (!comm.has_failed()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

TEST_CASE_TEMPLATE("a rank's reason reaches the others, and the run function", Transport,
                   over_threads, over_processes) {
  check_peers_learn<Transport, std::runtime_error>(
      [](auto&) { throw std::runtime_error("disk full"); }, "disk full");
  check_peers_learn<Transport, ls::peer_failure>([](auto& comm) { comm.abort("loss is NaN"); },
                                                 "loss is NaN");
  check_peers_learn<Transport, ls::peer_failure>([](auto&) {}, "rank 1 last entered #1 barrier");

  const auto refused = check_peers_learn<Transport, ls::argument_error>(
      [](ls::communicator& comm) {
        ls::cpu_executor exec;
        flat<> values(1);
        ls::broadcast(exec, comm, values, {.root = 3});
      },
      "root is 3");
  CHECK((refused.argument == "root" && refused.value == "3" && refused.operation == "broadcast"));

  const auto outside =
      check_peers_learn<Transport, ls::index_error>([](auto&) { flat<>(4)(9) = 0; }, "index 9");
  CHECK((outside.value == 9 && outside.bound == 4 && outside.file == "failure_test.cpp"));
}

TEST_CASE("every error keeps its type and fields across processes") {
  const auto from_child = []<class Error>(const auto& fill, Error sent) {
    sent.operation = "whiten", sent.file = "train.cpp", sent.line = 42;
    fill(sent);
    auto got = thrown_by<Error>([&] { ls::run_processes(1, [&](auto&) { throw Error(sent); }); });
    CHECK((got.what() == std::string("what") && got.operation == "whiten" &&
           got.file == "train.cpp" && got.line == 42));
    return got;
  };
  from_child([](auto&) {}, ls::error("what"));
  const auto argument =
      from_child([](auto& e) { e.argument = "a", e.value = "v"; }, ls::argument_error("what"));
  CHECK((argument.argument == "a" && argument.value == "v"));
  const auto shape = from_child([](auto& e) { e.argument = "a", e.actual = "1", e.expected = "2"; },
                                ls::shape_error("what"));
  CHECK((shape.argument == "a" && shape.actual == "1" && shape.expected == "2"));
  const auto index =
      from_child([](auto& e) { e.table = "t", e.row = 1, e.column = 2, e.value = 3, e.bound = 4; },
                 ls::index_error("what"));
  CHECK((index.table == "t" && index.row == 1 && index.column == 2 && index.value == 3 &&
         index.bound == 4));
  const auto mismatch = from_child([](auto& e) { e.sequence = 5, e.calls = {"a", ""}; },
                                   ls::collective_mismatch("what"));
  CHECK((mismatch.sequence == 5 && mismatch.calls == std::vector<std::string>{"a", ""}));
  const auto peer =
      from_child([](auto& e) { e.rank = 6, e.reason = "r"; }, ls::peer_failure("what"));
  CHECK((peer.rank == 6 && peer.reason == "r"));
  const auto late =
      from_child([](auto& e) { e.missing = {1, 3}, e.seconds = 0.5; }, ls::timeout_error("what"));
  CHECK((late.missing == std::vector{1, 3} && late.seconds == 0.5));
  CHECK(from_child([](auto& e) { e.setting = "RANK"; }, ls::launch_error("what")).setting ==
        "RANK");
  // Like CUDA's and NCCL's, it is from a header that `run_processes` does not include.
  CHECK(from_child([](auto& e) { e.status = 7; }, ls::mpi_error("what")).status == 7);
}

TEST_CASE("an error type that only the child knows arrives as a plain error") {
  struct plugin_error : ls::error {
    using ls::error::error;
  };
  const auto body = [](ls::communicator&) {
    // As if a library that defines it had been loaded after the fork.
    static ls::detail::registered_error loaded(ls::detail::codec_of<plugin_error>());
    throw plugin_error("from a plugin");
  };
  const auto job = [&] {
    try {
      ls::run_processes(1, body);
    } catch (const plugin_error&) {
      FAIL("the parent called the child's codec");
    }
  };
  CHECK_SAYS(thrown_by<ls::error>(job), "from a plugin");
}

TEST_CASE("threads keep the type of a foreign exception") {
  CHECK_THROWS_AS(ls::run_threads(2,
                                  [](ls::communicator& comm) {
                                    if (comm.rank() == 1)
                                      throw 7;  // NOLINT(bugprone-std-exception-baseclass)
                                    ls::barrier(comm);
                                  }),
                  int);
}

TEST_CASE("a process that is killed or exits is named with its cause") {
  check_peers_learn<over_processes, ls::peer_failure>([](auto&) { std::raise(SIGKILL); },
                                                      "signal 9");
  check_peers_learn<over_processes, ls::peer_failure>([](auto&) { ::_exit(0); },
                                                      "exited with status 0");
}

TEST_CASE_TEMPLATE("a stalled rank draws a warning, then a timeout on every rank", Transport,
                   over_threads, over_processes) {
  const ls::communicator_options options{
      .timeout = 1, .warn_after = 0.01, .warning_sink = [](std::string_view line) {
        warnings += line;
      }};
  CHECK_NOTHROW(Transport::run(
      3,
      [](ls::communicator& comm) {
        if (comm.rank() == 2) wait_for_failure(comm);
        const auto late = thrown_by<ls::timeout_error>([&] { ls::barrier(comm); });
        EXPECT(late.missing.back() == 2 && late.seconds == 1);
        EXPECT_SAYS(late, "within 1 s", "rank 2 has made no call yet", "LOCKSTEP_TIMEOUT");
        if (comm.rank() != 2)
          EXPECT_SAYS(std::runtime_error(warnings), "still waiting after 0.01 s",
                      "rank 2 has made");
      },
      options));
}

TEST_CASE("by default a wait warns after 30 s and gives up after 600") {
  const scoped_variable unset("LOCKSTEP_TIMEOUT", nullptr);
  const ls::detail::timeouts limits({"test", {}}, {});
  CHECK((limits.warn_after == 30 && limits.timeout == 600));
}

TEST_CASE("a slow rank is no failure") {
  check_on_ranks(2, [](ls::communicator& comm) {
    for (int i = 0; i < 4; ++i) {
      if (comm.rank() == i % 2) std::this_thread::sleep_for(std::chrono::milliseconds(70));
      ls::barrier(comm);
    }
    EXPECT(comm.flight_record().size() == 4);
  });
}

TEST_CASE("a stopped process is reported at the deadline of LOCKSTEP_TIMEOUT, and then ended") {
  const scoped_variable timeout("LOCKSTEP_TIMEOUT", "0.3");
  const auto late = thrown_by<ls::timeout_error>([] {
    ls::run_processes(2, [](ls::communicator& comm) {
      if (comm.rank() == 1) std::raise(SIGSTOP);
      ls::barrier(comm);
    });
  });
  CHECK((late.missing == std::vector{1} && late.seconds == 0.3));
}

TEST_CASE("the program can interrupt a wait") {
  const ls::communicator_options options{
      .while_waiting = [] { throw std::domain_error("interrupted"); }};
  CHECK_THROWS_AS(ls::run_threads(
                      2,
                      [](ls::communicator& comm) {
                        comm.rank() == 0 ? ls::barrier(comm) : wait_for_failure(comm);
                      },
                      options),
                  std::domain_error);
}

TEST_CASE("a rank that finishes first fails nobody") {
  for (int round = 0; round < 100; ++round) {
    REQUIRE_NOTHROW(ls::run_threads(4, [](ls::communicator& comm) { ls::barrier(comm); }));
  }
}

TEST_CASE("bad options and a moved communicator are refused") {
  const auto nothing = [](ls::communicator&) {};
  CHECK_REFUSED(ls::argument_error, ls::run_threads(0, nothing), "ranks is 0");
  CHECK_REFUSED(ls::argument_error, ls::run_processes(5000, nothing), "1 to 1024");
  CHECK_REFUSED(ls::argument_error, ls::run_threads(1, nothing, {.timeout = -1}), "timeout is -1");
  CHECK_REFUSED(ls::argument_error,
                ls::run_threads(1,
                                [](ls::communicator& comm) {
                                  const ls::communicator taken = std::move(comm);
                                  ls::barrier(comm);  // NOLINT(bugprone-use-after-move)
                                }),
                "moved from");
  const scoped_variable timeout("LOCKSTEP_TIMEOUT", "10m");
  CHECK_REFUSED(ls::launch_error, ls::run_threads(1, nothing), "LOCKSTEP_TIMEOUT is \"10m\"");
}

TEST_CASE("a stuck process is ended even if the others catch the timeout") {
  const auto stuck = [](ls::communicator& comm) {
    if (comm.rank() == 2) std::raise(SIGSTOP);
    EXPECT_SAYS(thrown_by<ls::timeout_error>([&] { ls::barrier(comm); }), "is stopped");
  };
  CHECK_REFUSED(ls::peer_failure, ls::run_processes(3, stuck, {.timeout = 1}), "rank 2",
                "did not end");
}

TEST_CASE_TEMPLATE("an abort in a handler fails the job with the first error", Transport,
                   over_threads, over_processes) {
  const auto disagree = [](ls::communicator& comm) {
    comm.abort(thrown_by<ls::error>([&] {
                 ls::barrier(comm, {.label = comm.rank() == 0 ? "a" : "b"});
               }).what());
  };
  CHECK_THROWS_AS(Transport::run(2, disagree), ls::collective_mismatch);
}

TEST_CASE("the body is called where it is, even one that cannot be copied") {
  struct {
    std::atomic<int> calls = 0;
    void operator()(ls::communicator& /*comm*/) { ++calls; }
  } body;
  ls::run_threads(3, body);
  CHECK(body.calls == 3);
}

TEST_CASE("a rank that has left is refused, and fails nobody") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::barrier(comm);
    comm.leave();
    comm.leave();
    EXPECT_SAYS(thrown_by<ls::argument_error>([&] { ls::barrier(comm); }), "has left");
    EXPECT(!comm.has_failed() && comm.size() == 2);
  });
}

TEST_CASE("other threads can abort a rank that is waiting") {
  const auto body = [](ls::communicator& comm) {
    if (comm.rank() == 1) return wait_for_failure(comm);
    const auto watchdog = [&] {
      while (comm.flight_record().empty()) std::this_thread::yield();
      comm.abort("out of time");
    };
    const std::jthread watchdogs[] = {std::jthread(watchdog), std::jthread(watchdog)};
    ls::barrier(comm);
  };
  CHECK_REFUSED(ls::peer_failure, over_threads::run(2, body), "rank 0 failed", "out of time");
}

TEST_CASE("warnings come ever later, and for an asynchronous call on the communicator's thread") {
  std::vector<std::string> said;
  std::atomic<int> count = 0;
  std::atomic<std::thread::id> caller;
  std::atomic<bool> ran_on_caller = false;
  const auto note_thread = [&] {
    if (caller == std::this_thread::get_id()) ran_on_caller = true;
  };
  const auto keep = [&](std::string_view line) {
    note_thread();
    said.emplace_back(line);
    ++count;
  };
  const auto body = [&](ls::communicator& comm) {
    ls::cpu_executor exec;
    auto ones = flat_of({1});
    if (comm.rank() == 0) caller = std::this_thread::get_id();
    while (comm.rank() == 1 && count < 3) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ls::all_reduce_async(exec, comm, ones).wait();
  };
  ls::run_threads(
      2, body,
      {.timeout = 120, .warn_after = 0.125, .warning_sink = keep, .while_waiting = note_thread});
  CHECK_FALSE(ran_on_caller);
  CHECK(said.at(1).find("after 0.25 s") != std::string::npos);
  CHECK(said.at(2).find("after 0.5 s") != std::string::npos);
}
