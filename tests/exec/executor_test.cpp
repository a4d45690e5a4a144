#include <sched.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <lockstep/comm/run_processes.hpp>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/core/detail/local_ranks.hpp>
#include <lockstep/rl/whiten.hpp>
#include <set>
#include <thread>

#include "fuzz/scoped_environment.hpp"
#include "support/check.hpp"

namespace {

/// Runs every item through the pool, and says whether each ran exactly once.
bool covers_once(ls::cpu_executor& exec, int64_t items) {
  std::vector<int> visits(static_cast<std::size_t>(items));
  ls::detail::engine_of(exec).parallel_for(
      items, exec.threads(), [&](int64_t begin, int64_t end, int) {
        std::for_each(visits.begin() + begin, visits.begin() + end, [](int& count) { ++count; });
      });
  return std::ranges::count(visits, 1) == items;
}

/// Each item waits for the other, so this returns only if two threads run them.
void meet_a_worker(ls::cpu_executor& exec) {
  std::atomic<int> inside = 0;
  ls::detail::engine_of(exec).parallel_for(2, 2, [&](int64_t, int64_t, int) {
    for (++inside; inside < 2;) std::this_thread::yield();
  });
}

using thread_folders = std::set<std::filesystem::path>;

thread_folders threads_besides(const thread_folders& known = {}) {
  thread_folders found;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/task")) {
    if (!known.contains(each)) found.insert(each);
  }
  return found;
}

bool falls_asleep(const std::filesystem::path& thread) {
  for (int looks = 0; looks < 6000; ++looks) {
    std::string status;
    std::getline(std::ifstream(thread / "stat"), status);
    if (status.find(") S ") != std::string::npos) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

}  // namespace

TEST_CASE("the pool runs every item once, job after job") {
  ls::cpu_executor exec({.threads = 4});
  int wrong = 0;
  for (int64_t items = 1; items < 3000; ++items) wrong += covers_once(exec, items % 97 + 1) ? 0 : 1;
  CHECK(wrong == 0);
}

TEST_CASE("workers start at the first large call, take part, and then sleep") {
  const thread_folders before = threads_besides();
  ls::cpu_executor exec({.threads = 2});
  const auto whiten = [&](int64_t rows) {
    per_token<> values(rows, 1024);
    ls::whiten(exec, ls::local, {values, ls::no_mask, values});
  };
  whiten(4);
  CHECK(threads_besides(before).empty());
  whiten(2048);
  const thread_folders workers = threads_besides(before);
  REQUIRE(!workers.empty());
  meet_a_worker(exec);
  for (const auto& worker : workers) CHECK(falls_asleep(worker));
}

// qemu 7.2 aborts when the child of a threaded process starts a thread.
TEST_CASE("a pool inherited across fork neither hangs nor is lost" *
          doctest::skip(std::getenv("LOCKSTEP_UNDER_QEMU") != nullptr)) {
  std::optional<ls::cpu_executor> exec(ls::cpu_options{.threads = 3});
  CHECK(covers_once(*exec, 100));
  CHECK_NOTHROW(ls::run_processes(2, [&](ls::communicator& comm) {
    if (comm.rank() == 0) {
      EXPECT(covers_once(*exec, 100));
      meet_a_worker(*exec);
    }
    exec.reset();
  }));
  CHECK(covers_once(*exec, 100));
}

TEST_CASE("by default the ranks of a machine share its cores") {
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  const int cores = CPU_COUNT(&allowed);
  const int half = std::max(1, cores / 2);
  const scoped_variable alone[] = {{"LOCAL_WORLD_SIZE", nullptr},
                                   {"LOCAL_SIZE", nullptr},
                                   {"WORLD_SIZE", nullptr},
                                   {"OMP_NUM_THREADS", nullptr}};
  CHECK(ls::cpu_executor().threads() == cores);
  CHECK_NOTHROW(ls::run_threads(2, [&](auto&) { EXPECT(ls::cpu_executor().threads() == half); }));
  const scoped_variable world("WORLD_SIZE", "2");
  CHECK(ls::cpu_executor().threads() == half);
  const scoped_variable one_a_machine("LOCAL_WORLD_SIZE", "1");
  CHECK(ls::cpu_executor().threads() == cores);
  CHECK_REFUSED(ls::argument_error, ls::cpu_executor({.threads = -1}), "threads is -1");
}

TEST_CASE("the first local size that is set counts the ranks, and Slurm's does not") {
  std::string variables = "SLURM_STEP_TASKS_PER_NODE=9\nSLURM_NTASKS=9\n";
  int ranks = 1;
  const auto counted = [&] {
    const scoped_environment environment(variables);
    return ls::detail::local_rank_count({"test", {}});
  };
  CHECK(counted() == 1);
  for (const char* name : {"WORLD_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE",
                           "LOCAL_SIZE", "LOCAL_WORLD_SIZE"}) {
    variables += ls::detail::text(name, "=", ++ranks, "\n");
    CHECK(counted() == ranks);
  }
}

TEST_CASE("a rank that its launcher has pinned keeps its cores") {
  using ls::detail::cores_per_rank;
  CHECK(cores_per_rank({.own = 8, .launcher = 64, .ranks = 8}) == 8);
  CHECK(cores_per_rank({.own = 32, .launcher = 64, .ranks = 8}) == 8);  // Pinned to a socket.
  CHECK(cores_per_rank({.own = 2, .launcher = 64, .ranks = 8}) == 2);
  CHECK(cores_per_rank({.own = 8, .launcher = 8, .ranks = 8}) == 1);  // A container's cores.
  CHECK(cores_per_rank({.own = 64, .launcher = 1, .ranks = 8}) == 8);
  CHECK(cores_per_rank({.own = 2, .launcher = 2, .ranks = 8}) == 1);
}

TEST_CASE("OMP_NUM_THREADS sets the default, up to the allowed cores") {
  const auto threads_under = [](const char* value, int asked = 0) {
    const scoped_variable variable("OMP_NUM_THREADS", value);
    return ls::cpu_executor({.threads = asked}).threads();
  };
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  CHECK(threads_under("1") == 1);
  CHECK(threads_under("1,4") == 1);
  CHECK(threads_under("1", 3) == 3);
  CHECK(threads_under("100000") == CPU_COUNT(&allowed));
  CHECK(threads_under("0") == threads_under(nullptr));
  CHECK(threads_under("many") == threads_under(nullptr));
}

TEST_CASE("LOCKSTEP_SIMD forces a level, and the option overrides it") {
  for (const auto level : ls::detail::simd_levels_best_first) {
    const scoped_variable forced("LOCKSTEP_SIMD", std::string(name_of(level)).c_str());
    if (is_supported(level)) {
      CHECK(ls::cpu_executor().simd() == level);
      CHECK(ls::cpu_executor({.simd = ls::simd_level::baseline}).simd() ==
            ls::simd_level::baseline);
    } else {
      CHECK_REFUSED(ls::launch_error, ls::cpu_executor(), name_of(level), "baseline");
      CHECK_REFUSED(ls::argument_error, ls::cpu_executor({.simd = level}), name_of(level));
    }
  }
  const scoped_variable as_typed("LOCKSTEP_SIMD", " Baseline\r");
  CHECK(ls::cpu_executor().simd() == ls::simd_level::baseline);
  const scoped_variable unknown("LOCKSTEP_SIMD", "sse9");
  CHECK_REFUSED(ls::launch_error, ls::cpu_executor(), "LOCKSTEP_SIMD is \"sse9\"");
}
