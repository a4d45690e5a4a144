// What a reader is left with after a fault: the message, and the trace.
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <lockstep/comm/flight_trace.hpp>
#include <lockstep/comm/split.hpp>
#include <lockstep/reduce/agreement.hpp>
#include <lockstep/reduce/async.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <lockstep/rl/whiten.hpp>
#include <thread>

#include "support/transports.hpp"

namespace {

/// Whitens each minibatch of two rows, and then gathers the scores.
void train(ls::communicator& comm, int64_t rows, const std::vector<ls::row_range>& minibatches) {
  ls::cpu_executor exec;
  per_token<> advantages(rows, 4);
  const auto scope = comm.scope("rollout", 3);
  for (const ls::row_range range : minibatches) {
    const auto part = advantages.slice(ax::batch{}, range.begin, range.end);
    ls::whiten(exec, comm, {.values = part, .mask = ls::no_mask, .out = part}, {"train.cpp", 42});
  }
  static_cast<void>(ls::gather_rows(exec, comm, flat<>(rows), {}, {"train.cpp", 57}));
}

int count_in_trace(const ls::communicator& comm, std::string_view words) {
  const std::string trace = ls::flight_trace(comm);
  int count = 0;
  for (auto at = trace.find(words); at != std::string::npos; at = trace.find(words, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_CASE("a rank that drops its empty responses is told what happened, and what to use") {
  for (const int64_t kept : {2, 6}) {
    check_on_ranks(3, [&](ls::communicator& comm) {
      const int64_t rows = comm.rank() == 2 ? kept : 4;
      std::vector<ls::row_range> own;
      for (int64_t row = 0; row < rows; row += 2) own.push_back({row, row + 2});
      const std::string whitens = "whiten at train.cpp:42, in rollout 3";
      const std::string gathers = "gather_rows(f32 [*]) at train.cpp:57, in rollout 3";
      const auto mismatch = thrown_by<ls::collective_mismatch>([&] { train(comm, rows, own); });
      // A busy machine may keep a rank from coming in time to be shown.
      if (unless_it_says(mismatch, "still to come").empty()) return;
      EXPECT_SAYS(mismatch, "\n  ranks 0-1: " + (kept == 2 ? whitens : gathers),
                  "\n  rank 2: " + (kept == 2 ? gathers : whitens),
                  "the last calls that matched:\n    #1 " + whitens, "lockstep::minibatches");
    });
    check_on_ranks(3, [&](ls::communicator& comm) {
      const int64_t rows = comm.rank() == 2 ? kept : 4;
      train(comm, rows, ls::minibatches(comm, {.rows = rows, .size = 2}));
    });
  }
}

TEST_CASE("among many ranks that all differ, the message stays short and shows the odd ones") {
  over_threads::run(24, [](ls::communicator& comm) {
    const auto mismatch = thrown_by<ls::collective_mismatch>([&] {
      ls::require_equal(comm, {.name = "step", .value = comm.rank() < 12 ? 0 : comm.rank()});
    });
    EXPECT(std::ranges::count(std::string_view(mismatch.what()), '\n') < 24);
    // A busy machine may keep some ranks from coming in time.
    if (std::ranges::count(mismatch.calls, "") > 0) return;
    EXPECT_SAYS(mismatch, "ranks 0-11: require_equal(0, label=\"step\")",
                "rank 12: ", "5 more that differ");
  });
}

TEST_CASE("a timeout follows the waits to the rank that holds all up") {
  check_on_ranks(
      3,
      [](ls::communicator& comm) {
        ls::communicator pair = ls::split(comm, {.color = comm.rank() == 0, .name = "pair"});
        while (comm.rank() == 2 && !comm.has_failed())
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        const auto late = thrown_by<ls::timeout_error>([&] {
          // Rank 0's deadline must come first, however late it starts to wait.
          while (comm.rank() == 1 && ls::flight_trace(comm).find("barrier") == std::string::npos) {
            std::this_thread::yield();
          }
          if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(500));
          ls::barrier(comm.rank() == 0 ? comm : pair);
        });
        EXPECT_SAYS(late, "rank 1 itself waits for rank 2 in #1 barrier", "among group \"pair\"",
                    "rank 2 last entered #1 split");
      },
      {.timeout = 1.5});
}

TEST_CASE_TEMPLATE("an asynchronous failure that nobody awaited ends the job", Transport,
                   over_threads, over_processes) {
  const auto job = [](bool awaits) {
    Transport::run(2, [&](ls::communicator& comm) {
      ls::cpu_executor exec;
      flat<> values(1 + comm.rank());
      const ls::pending first = ls::all_reduce_async(exec, comm, values);
      const ls::pending second = ls::all_reduce_async(exec, comm, values);
      if (awaits) thrown_by<ls::collective_mismatch>([&] { first.wait(); });
    });
  };
  CHECK_THROWS_AS(job(false), ls::collective_mismatch);
  CHECK_NOTHROW(job(true));
}

TEST_CASE("opposite orders are found from a thread that did not make the communicator") {
  check_on_ranks(2, [](ls::communicator& comm) {
    std::async(std::launch::async, [&] {
      ls::communicator twin = ls::split(comm, {.color = 0});
      EXPECT_SAYS(
          thrown_by<ls::collective_mismatch>([&] { ls::barrier(comm.rank() == 0 ? comm : twin); }),
          "wait for each other");
    }).get();
  });
}

TEST_CASE("ranks that use two groups from two threads are in no deadlock") {
  check_on_ranks(2, [](ls::communicator& comm) {
    ls::communicator twin = ls::split(comm, {.color = 0});
    const auto meet = [](ls::communicator& group, bool is_late) {
      if (is_late) std::this_thread::sleep_for(std::chrono::milliseconds(400));
      ls::barrier(group);
    };
    const std::jthread other([&] { meet(twin, comm.rank() == 0); });
    meet(comm, comm.rank() == 1);
  });
}

TEST_CASE("the trace has an arrow to a rank that came only after the others had given up") {
  check_on_ranks(3, [](ls::communicator& comm) {
    while (comm.rank() == 2 && count_in_trace(comm, R"("ended":true)") < 2)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    thrown_by<ls::collective_mismatch>(
        [&] { ls::barrier(comm, {.label = comm.rank() == 0 ? "one" : "other"}); });
    if (comm.rank() == 2) EXPECT(count_in_trace(comm, R"("ph":"f","pid":3)") == 2);
  });
}

TEST_CASE("a wait that ends in a yield still has its length in the trace") {
  const auto body = [](ls::communicator& comm) {
    for (int call = 0; call < 20; ++call) {
      while (comm.rank() == 1 && count_in_trace(comm, R"("rank":0)") <= call)
        std::this_thread::yield();
      ls::barrier(comm);
    }
    // Rank 0 may lose the core just before a call's first look, and so not wait in that one.
    if (comm.rank() == 0) EXPECT(count_in_trace(comm, R"("ph":"f","pid":2)") >= 15);
  };
  auto on_one_core = std::async(std::launch::async, [&] {
    cpu_set_t cores = {};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &cores);
    EXPECT(sched_setaffinity(0, sizeof cores, &cores) == 0);
    over_threads::run(2, body);
  });
  CHECK_NOTHROW(on_one_core.get());
}

TEST_CASE("the trace has the last 256 calls, and a track for each group") {
  check_on_ranks(1, [](ls::communicator& comm) {
    ls::communicator twin = ls::split(comm, {.color = 0, .name = "twin"});
    for (int call = 0; call < 300; ++call) ls::barrier(call % 2 == 0 ? comm : twin);
    EXPECT(count_in_trace(comm, R"("ph":"X")") == 256 && count_in_trace(comm, "thread_name") == 2);
    EXPECT(comm.flight_record().size() == 32 && comm.flight_record() == twin.flight_record());
    twin.leave();
    EXPECT(twin.transport_name().empty() && comm.transport_name() == "shared memory");
  });
}

TEST_CASE("local keeps no record, scope or failure") {
  const auto scope = ls::local.scope("step", 1);
  ls::local.abort("no effect");
  ls::barrier(ls::local);
  CHECK((!ls::local.has_failed() && ls::local.flight_record().empty()));
}

TEST_CASE("a survivor writes the trace of a rank that was late and then died") {
  std::filesystem::remove("flight_trace.json");
  const auto body = [](ls::communicator& comm) {
    while (comm.rank() == 1 && ls::flight_trace(comm).find("barrier") == std::string::npos) {
    }
    if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ls::barrier(comm, {.label = "a \"b\" \\ \t \xc3\xa9 \xc3"});
    while (comm.rank() == 1) {
      if (ls::flight_trace(comm).find("\"sequence\":2") != std::string::npos) std::raise(SIGKILL);
    }
    thrown_by<ls::peer_failure>([&] { ls::barrier(comm); });
    ls::write_flight_trace(comm, "flight_trace.json");
  };
  CHECK_THROWS_AS(over_processes::run(2, body), ls::peer_failure);
  CHECK(std::filesystem::exists("flight_trace.json"));
  CHECK_REFUSED(ls::argument_error, ls::write_flight_trace(ls::local, "no such folder/trace.json"),
                "no such folder/trace.json", "No such file");
}

TEST_CASE("a deadlock among more than 64 groups still ends, at the deadline if not before") {
  const auto body = [](ls::communicator& comm) {
    std::vector<ls::communicator> groups;
    groups.reserve(80);
    for (int i = 0; i < 80; ++i) groups.push_back(ls::split(comm, {.color = 0}));
    for (std::size_t i = 0; i < 80; ++i) ls::barrier(groups[comm.rank() == 0 ? i : 79 - i]);
  };
  const auto thrown = thrown_by<ls::error>([&] { ls::run_threads(2, body, {.timeout = 2}); });
  CHECK((unless_it_says(thrown, "did not arrive").empty() ||
         unless_it_says(thrown, "wait for each other").empty()));
}
