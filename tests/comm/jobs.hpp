// Starting ranks as real processes, and checking what became of them.
#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <lockstep/comm/connect.hpp>
#include <lockstep/comm/detail/checks/checked_group.hpp>
#include <lockstep/comm/detail/transport/shm/segment.hpp>
#include <lockstep/core/detail/clock.hpp>
#include <thread>

#include "comm/scenario.hpp"
#include "support/transports.hpp"

/// Zeroed elements that forked processes share.
template <class T>
class shared_array {
 public:
  explicit shared_array(int count)
      : memory_(ls::detail::map_shared({"test", {}}, static_cast<std::size_t>(count) * sizeof(T))) {
  }
  T& operator[](int place) const { return static_cast<T*>(memory_.get())[place]; }

 private:
  ls::detail::mapping memory_;
};

/// A child that exits with 0 if `body` returns, and is killed when this is destroyed.
class child_process {
 public:
  explicit child_process(const std::function<void()>& body) {
    std::fflush(nullptr);  // Or the child would write what is buffered once more.
    id_ = ::fork();
    EXPECT(id_ >= 0);
    if (id_ != 0) return;
    try {
      body();
    } catch (const std::exception& cause) {
      if (dynamic_cast<const std::logic_error*>(&cause) != nullptr)
        std::fprintf(stderr, "%s\n", cause.what());
      ::_exit(1);
    }
    ::_exit(0);
  }
  child_process(child_process&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  ~child_process() {
    if (id_ > 0 && ::kill(id_, SIGKILL) == 0) ::waitpid(id_, nullptr, 0);
  }

  [[nodiscard]] pid_t id() const { return id_; }

  bool succeeds() {
    int status = -1;
    while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
};

inline bool all_succeed(std::vector<child_process> children) {
  return std::ranges::count_if(children, &child_process::succeeds) == std::ssize(children);
}

inline auto rounds_of_last_call(ls::communicator& comm) {
  return ls::detail::as_checked(ls::detail::access::internals(comm).get())->state().rounds;
}

inline void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

/// Gives this process the variables that torchrun would, for a job on one machine.
inline void pose_as_rank(const std::string& job, int rank, int ranks) {
  for (const char* name : {"RANK", "LOCAL_RANK"}) ::setenv(name, std::to_string(rank).c_str(), 1);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"})
    ::setenv(name, std::to_string(ranks).c_str(), 1);
  ::setenv("MASTER_ADDR", "127.0.0.1", 1);
  ::setenv("MASTER_PORT", "29500", 1);  // It only names the job.
  ::setenv("TORCHELASTIC_RUN_ID", job.c_str(), 1);
}

inline std::string new_job_name() {
  return ls::detail::text("test-", ::getpid(), "-", ls::detail::steady_seconds());
}

inline std::vector<child_process> launch(const std::string& job, int ranks,
                                         const rank_function& body,
                                         const ls::communicator_options& options = test_options()) {
  std::vector<child_process> children;
  children.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&] {
      pose_as_rank(job, rank, ranks);
      ls::run(body, options);
    });
  }
  return children;
}

struct verdict {
  std::string complaints;
  double seconds_to_learn =
      0;  ///< From the fault, or the last rank's coming to it, to the last error.
};

/// Starts ranks as `launch` does, on whatever transport.
using starter = std::function<std::vector<child_process>(int ranks, const rank_function&,
                                                         const ls::communicator_options&)>;

inline verdict play(const scenario& plan, const starter& launcher = {}) {
  const shared_array<rank_log> logs(plan.ranks);
  const auto body = [&](ls::communicator& comm) { perform(plan, comm, logs[comm.rank()]); };
  bool has_thrown = false;
  if (plan.way == start::launched) {
    auto children = launcher ? launcher(plan.ranks, body, plan.options())
                             : launch(new_job_name(), plan.ranks, body, plan.options());
    for (int rank = 0; rank < plan.ranks; ++rank) {
      if (rank != plan.victim() || plan.kind != fault::stop)
        children[static_cast<std::size_t>(rank)].succeeds();
    }
  } else {
    try {
      plan.way == start::threads ? ls::run_threads(plan.ranks, body, plan.options())
                                 : ls::run_processes(plan.ranks, body, plan.options());
    } catch (const std::exception&) {
      has_thrown = true;
    }
  }
  for (int rank = 0; rank < plan.ranks; ++rank) logs[rank].is_over = true;
  const bool must_throw = plan.kind == fault::exception || plan.kind >= fault::exit;
  if (plan.way != start::launched && (has_thrown ? plan.kind == fault::none : must_throw)) {
    return {plan.describe() + "\n  the run function threw " + (has_thrown ? "" : "nothing")};
  }
  verdict found;
  double fault_at = 0;
  double error_at = 0;
  for (int rank = 0; rank < plan.ranks; ++rank) {
    const rank_log& log = logs[rank];
    fault_at = std::max(fault_at, log.fault_at.load());
    error_at = std::max(error_at, log.error_at.load());
    if (log.has_passed || (rank == plan.victim() && plan.kind >= fault::exit)) continue;
    found.complaints +=
        ls::detail::text(plan.describe(), "\n  rank ", rank, ": ", log.complaint, "\n");
  }
  found.seconds_to_learn = std::max(0.0, error_at - fault_at);
  return found;
}
