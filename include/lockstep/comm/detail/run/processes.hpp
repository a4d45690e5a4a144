// The definition of `run_processes`: it forks the ranks, reaps them, and reports those that die.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/run/serialized_error.hpp"
#include "lockstep/comm/detail/run/spawned_job.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class forked_job {
 public:
  forked_job(const call_info& call, std::int64_t ranks, const communicator_options& options)
      : call_(call),
        job_(call, ranks, options),
        results_(map_shared(call, to_size(job_.size) * sizeof(child_result))),
        children_(to_size(job_.size)) {}

  void run(rank_body_ref body) {
    flush_output();  // Or every child would write what is buffered once more.
    const pid_t parent = ::getpid();
    for (int rank = 0; rank < job_.size; ++rank) {
      const pid_t child = ::fork();
      if (child == 0) run_child(parent, rank, body);
      if (child < 0) {
        refuse_fork(rank, errno);
        break;
      }
      children_[to_size(rank)] = child;
    }
    reap_children();
    job_.throw_first_cause();
  }

 private:
  /// What a child leaves in shared memory.
  struct child_result {
    bool is_written;  ///< False if it died before its body ended.
    serialized_error outcome;
  };

  [[nodiscard]] child_result& result_of(int rank) const noexcept {
    return static_cast<child_result*>(results_.get())[rank];
  }

  [[noreturn]] void run_child(pid_t parent, int rank, rank_body_ref body) const noexcept {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // No rank outlives the program that started it.
    if (::getppid() != parent) ::_exit(1);
    const std::exception_ptr thrown = job_.run(rank, body);
    child_result& mine = result_of(rank);
    if (thrown && !mine.outcome.store(thrown)) {
      mine.outcome.store(std::make_exception_ptr(
          explain_failure(call_, rank, reason_of(thrown), /*is_users_text=*/true)));
    }
    mine.is_written = true;
    exit_child(thrown ? 1 : 0);
  }

  void refuse_fork(int rank, int code) {
    try {
      call_.refuse_system(text("start a process for rank ", rank), code);
    } catch (const launch_error& cause) {
      job_.outcomes[to_size(rank)] = std::current_exception();
      job_.segment->report_for(rank, cause.what());
    }
  }

  /// Polls its own children only, since the program may have others.
  void reap_children() {
    constexpr double longest_grace = 30;
    double kill_at = infinity;
    for (double interval = 1e-4;; interval = std::min(2 * interval, 0.02)) {
      bool running = false;
      for (int rank = 0; rank < job_.size; ++rank) {
        pid_t& child = children_[to_size(rank)];
        if (child == 0) continue;
        int status = unknown_status;
        if (::waitpid(child, &status, WNOHANG) != 0) {
          child = 0;
          record_exit(rank, status);
          if (job_.outcomes[to_size(rank)] || has_timed_out()) {
            kill_at = std::min(kill_at, now() + std::min(job_.limits.timeout, longest_grace));
          }
        } else if (now() >= kill_at) {
          ::kill(child, SIGKILL);
          killed_stragglers_ = true;
        }
        running = running || child != 0;
      }
      if (!running) return;
      std::this_thread::sleep_for(std::chrono::duration<double>(interval));
    }
  }

  /// After a timeout, some rank is stuck. After another failure that they caught, ranks may go on.
  [[nodiscard]] bool has_timed_out() const noexcept {
    const failure_record* const failure = job_.segment->first_report();
    return failure != nullptr && failure->kind == failure_record::cause::timeout;
  }

  /// It stays if `waitpid` finds the child gone already.
  static constexpr int unknown_status = -1;

  static std::string describe_death(int status) {
    if (status == unknown_status) {
      return "its process ended before its function returned; its status is unknown, because "
             "the program ignores SIGCHLD or has waited for it";
    }
    if (!WIFSIGNALED(status))
      return text("its process exited with status ", WEXITSTATUS(status),
                  " before its function returned");
    return text("its process was killed by signal ", WTERMSIG(status), " (",
                ::strsignal(WTERMSIG(status)), ")");
  }

  void record_exit(int rank, int status) {
    if (result_of(rank).is_written) {
      job_.outcomes[to_size(rank)] = result_of(rank).outcome.load();
      return;
    }
    const std::string reason =
        (killed_stragglers_ ? "it did not end after the job had failed, and was killed"
                            : describe_death(status)) +
        describe_last_call(rank, latest_call((*job_.segment)[rank].record), true);
    job_.segment->report_for(rank, reason);
    job_.outcomes[to_size(rank)] = std::make_exception_ptr(explain_failure(call_, rank, reason));
  }

  call_info call_;
  spawned_job job_;
  mapping results_;
  std::vector<pid_t> children_;  // 0 once reaped.
  bool killed_stragglers_ = false;
};

LOCKSTEP_LAZY_DEFINITION
void run_on_processes(const call_info& call, std::int64_t ranks, rank_body_ref body,
                      const communicator_options& options) {
  forked_job<>(call, ranks, options).run(body);
}

}  // namespace lockstep::detail
