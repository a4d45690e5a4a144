// The conformance suite and the fault matrix, on threads and on real processes.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>
#include <lockstep/core/detail/environment.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/send.hpp>

#include "comm/jobs.hpp"

using ls::detail::text;

namespace {

void reduce_a_while(ls::communicator& comm) {
  for (int round = 0; round < 20; ++round) check_all_reduce(comm, 1000 + round);
}

/// Gives this process mounts of its own.
bool isolates_mounts() {
  return ::unshare(CLONE_NEWNS) == 0 &&
         ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

bool can_isolate_mounts() {
  return child_process([] { ::_exit(isolates_mounts() ? 0 : 1); }).succeeds();
}

}  // namespace

TEST_CASE_TEMPLATE("conformance", Transport, over_threads, over_processes) {
  for (const int ranks : {1, 2, 3, 8}) {
    for (const named_check& check : cpu_checks()) {
      if (ranks < check.least_ranks) continue;
      INFO(text(check.name, ", on ", ranks, " ranks"));
      bool has_returned = false;
      try {
        Transport::run(ranks, check.run, check.options);
        has_returned = true;
      } catch (const ls::peer_failure& failure) {
        // A run function throws a rank's abort on, which is just what these checks make.
        has_returned = check.name.starts_with("an abort") && failure.rank == ranks - 1;
        if (!has_returned) throw;
      }
      CHECK(has_returned);
    }
  }
}

TEST_CASE("a rank that runs ahead does not write over what another has yet to read") {
  // Two ranks trade their buffers, and more do not.
  for (const int ranks : {2, 3}) {
    check_on_ranks(ranks, [](ls::communicator& comm) {
      ls::cpu_executor exec;
      // A broadcast fills a buffer, so a message overlaps it in either half.
      constexpr auto count = static_cast<std::size_t>(ls::detail::round_buffer::capacity) / 4;
      // The steps cover each order of two calls, from either rank and in either buffer.
      for (int step = 0; step < 16; ++step) {
        const int root = step & 1;
        const bool is_root = comm.rank() == root;
        std::vector<int> first(count, is_root ? step + 100 : 0);
        std::vector<int> second(count, is_root ? step + 200 : 0);
        const auto move = [&](std::vector<int>& values, bool is_message) {
          if (!is_message) return ls::broadcast(exec, comm, values, {.root = root});
          if (is_root) ls::send(exec, comm, values, {.to = 1 - root});
          if (comm.rank() == 1 - root) ls::receive(exec, comm, values, {.from = root});
        };
        if (step == 8) ls::barrier(comm);
        if (is_root) sleep_for(0.004);  // The others fall asleep, and are slow to wake.
        move(first, (step & 2) != 0);
        move(second, (step & 4) != 0);
        if (comm.rank() > 1) continue;
        EXPECT(first == std::vector<int>(count, step + 100));
        EXPECT(second == std::vector<int>(count, step + 200));
      }
    });
  }
}

TEST_CASE("conformance: its sums are exact on 64 ranks") {
  const named_check check = cpu_checks().front();
  REQUIRE(check.name == "every dtype and reduction");
  CHECK_NOTHROW(ls::run_threads(64, check.run, check.options));
}

TEST_CASE("conformance: no check fails the job before a slow rank has begun it") {
  std::vector<std::future<std::string>> jobs;
  for (const named_check& check : cpu_checks()) {
    if (check.least_ranks < 2 || *check.options.timeout < 10) continue;
    jobs.push_back(std::async(std::launch::async, [check] {
      std::string hasty;
      const auto body = [&](ls::communicator& comm) {
        if (comm.rank() == 1) {
          std::this_thread::sleep_for(std::chrono::seconds(1));
          if (comm.has_failed()) hasty = check.name;
        }
        check.run(comm);
      };
      try {
        ls::run_threads(3, body, check.options);
      } catch (const ls::peer_failure&) {
        if (!check.name.starts_with("an abort")) throw;
      }
      return hasty;
    }));
  }
  for (auto& job : jobs) CHECK(job.get() == std::string());
}

TEST_CASE("faults: every survivor names the rank and the cause") {
  for (const int ranks : {2, 3, 8}) {
    for (int kind = 0; kind < fault_count; ++kind) {
      for (const start way : {start::forked, start::launched}) {
        CHECK(play({100 * ranks + kind, way, ranks, static_cast<fault>(kind)}).complaints ==
              std::string());
      }
    }
  }
}

TEST_CASE("machine: two jobs at once, and a restart under the name of one that crashed") {
  const std::string job = new_job_name();
  CHECK_FALSE(all_succeed(launch(job, 3, [](ls::communicator& comm) {
    reduce_a_while(comm);
    std::raise(SIGKILL);
  })));
  auto restarted = launch(job, 3, reduce_a_while);
  auto other = launch(new_job_name(), 8, reduce_a_while);
  CHECK(all_succeed(std::move(restarted)));
  CHECK(all_succeed(std::move(other)));
}

TEST_CASE("machine: a /dev/shm that is small or missing is enough, and stays empty" *
          doctest::skip(!can_isolate_mounts())) {
  for (const bool is_missing : {false, true}) {
    CHECK(child_process([&] {
            EXPECT(isolates_mounts());
            EXPECT(::mount("tmpfs", is_missing ? "/dev" : "/dev/shm", "tmpfs", 0, "size=64m") == 0);
            const auto body = [](ls::communicator& comm) { check_all_reduce(comm, 300'000); };
            for (const int ranks : {2, 3, 8}) {
              ls::run_processes(ranks, body, test_options());
              EXPECT(all_succeed(launch(new_job_name(), ranks, body)));
            }
            // More ranks than 64 MiB would hold, and a crash.
            EXPECT(ls::detail::shm_segment::bytes_for(200) > 64 << 20);
            thrown_by<ls::peer_failure>([] {
              ls::run_processes(200, [](ls::communicator& comm) {
                ls::barrier(comm);
                std::raise(SIGKILL);
              });
            });
            EXPECT(std::filesystem::is_empty(is_missing ? "/dev" : "/dev/shm"));
          }).succeeds());
  }
}

TEST_CASE("machine: the shared memory has its stated size, and every page from the start") {
  using namespace ls::detail;
  for (const int ranks : {2, 8}) {
    CHECK(shm_group::bytes_for(ranks) / to_size(ranks) / 1024 ==
          doctest::Approx(513).epsilon(0.005));
    const descriptor file = shm_segment::make_file({"test", {}}, ranks);
    struct stat status = {};
    REQUIRE(::fstat(file.get(), &status) == 0);
    CHECK(static_cast<double>(status.st_size) / ranks == doctest::Approx(0.7e6).epsilon(0.05));
    CHECK(status.st_blocks * 512 >= status.st_size);
  }
}

TEST_CASE("machine: a limit on file sizes is an error, not a signal") {
  CHECK(child_process([] {
          const rlimit limit = {4096, 4096};
          EXPECT(::setrlimit(RLIMIT_FSIZE, &limit) == 0);
          EXPECT_SAYS(thrown_by<ls::launch_error>([] { ls::run_processes(2, reduce_a_while); }),
                      "ulimit -f");
        }).succeeds());
}

TEST_CASE("machine: another user's process can neither join nor read" *
          doctest::skip(::geteuid() != 0)) {
  const std::string job = new_job_name();
  const auto rank = [&](int number) {
    return child_process([&] {
      pose_as_rank(job, number, 2);
      ls::run(reduce_a_while, test_options());
    });
  };
  child_process first = rank(0);
  std::string memory;
  for (const double began = ls::detail::steady_seconds();
       memory.empty() && ls::detail::steady_seconds() < began + 60;) {
    for (const auto& file :
         std::filesystem::directory_iterator(text("/proc/", first.id(), "/fd"))) {
      std::error_code gone;
      if (read_symlink(file, gone).string().starts_with("/memfd:lockstep")) memory = file.path();
    }
  }
  REQUIRE(ls::detail::descriptor(::open(memory.c_str(), O_RDONLY)));
  CHECK(child_process([&] {
          constexpr uid_t nobody = 65534;
          EXPECT(::setgid(nobody) == 0 && ::setuid(nobody) == 0);
          EXPECT(::open(memory.c_str(), O_RDONLY) < 0 && errno == EACCES);
          pose_as_rank(job, 1, 2);
          thrown_by<ls::error>([] { static_cast<void>(ls::connect({.timeout = 0.3})); });
        }).succeeds());
  CHECK(rank(1).succeeds());
  CHECK(first.succeeds());
}
