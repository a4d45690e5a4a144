#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/comm/detail/run/error_parcel.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"

namespace lockstep {
namespace detail {

/// Forks the ranks, and tells the survivors when one of them dies.
LOCKSTEP_LAZY
class supervisor {
 public:
  supervisor(const call_info& call, int size, const communicator_options& options)
      : call_(call),
        limits_(call, options),
        board_(std::make_shared<const shm_segment>(call, size)),
        endings_(map_shared(call, to_size(size) * sizeof(ending))),
        children_(to_size(size)),
        outcomes_(to_size(size)) {}

  void run(const rank_function& body) {
    flush_output();  // Or every child would write what is buffered once more.
    const pid_t parent = ::getpid();
    for (int rank = 0; rank < board_->size(); ++rank) {
      const pid_t child = ::fork();
      if (child == 0) be_rank(parent, rank, body);
      if (child < 0) {
        refuse_fork(rank, errno);
        break;
      }
      children_[to_size(rank)] = child;
    }
    supervise();
    throw_first_cause(*board_, outcomes_);
  }

 private:
  struct ending {
    bool reached;
    error_parcel outcome;
  };

  static void flush_output() noexcept {
    std::cout.flush();
    std::clog.flush();
    static_cast<void>(std::fflush(nullptr));
  }

  [[nodiscard]] ending& ending_of(int rank) const noexcept {
    return static_cast<ending*>(endings_.get())[rank];
  }

  [[noreturn]] void be_rank(pid_t parent, int rank, const rank_function& body) const noexcept {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // No rank outlives the program that started it.
    if (::getppid() != parent) ::_exit(1);
    const std::exception_ptr thrown = run_started_rank(board_, rank, limits_, body);
    ending& mine = ending_of(rank);
    if (thrown && !mine.outcome.store(thrown)) {
      mine.outcome.store(std::make_exception_ptr(explain_failure(call_, rank, reason_of(thrown))));
    }
    mine.reached = true;
    flush_output();
    ::_exit(thrown ? 1 : 0);  // The parent's destructors and exit handlers are not ours to run.
  }

  void refuse_fork(int rank, int code) {
    try {
      call_.refuse_system(text("start a process for rank ", rank), code);
    } catch (const launch_error& cause) {
      outcomes_[to_size(rank)] = std::current_exception();
      board_->blame(rank, cause.what());
    }
  }

  /// Polls its own children only, since the program may have others.
  void supervise() {
    constexpr double longest_grace = 30;
    double kill_at = infinity;
    for (double nap = 1e-4;; nap = std::min(2 * nap, 0.02)) {
      bool running = false;
      for (int rank = 0; rank < board_->size(); ++rank) {
        pid_t& child = children_[to_size(rank)];
        if (child == 0) continue;
        int status = 0;
        if (::waitpid(child, &status, WNOHANG) != 0) {
          child = 0;
          collect(rank, status);
          if (outcomes_[to_size(rank)] || has_timed_out()) {
            kill_at = std::min(kill_at, now() + std::min(limits_.timeout, longest_grace));
          }
        } else if (now() >= kill_at) {
          ::kill(child, SIGKILL);
          killed_stragglers_ = true;
        }
        running = running || child != 0;
      }
      if (!running) return;
      std::this_thread::sleep_for(std::chrono::duration<double>(nap));
    }
  }

  /// Other failures that the ranks have caught leave them free to finish in their own time.
  [[nodiscard]] bool has_timed_out() const noexcept {
    const failure_notice* const notice = board_->first_report();
    return notice != nullptr && notice->kind == failure_notice::cause::timeout;
  }

  static std::string describe_death(int status) {
    if (!WIFSIGNALED(status))
      return text("its process exited with status ", WEXITSTATUS(status),
                  " before its function returned");
    return text("its process was killed by signal ", WTERMSIG(status), " (",
                ::strsignal(WTERMSIG(status)), ")");
  }

  void collect(int rank, int status) {
    if (ending_of(rank).reached) {
      outcomes_[to_size(rank)] = ending_of(rank).outcome.load();
      return;
    }
    const std::string reason =
        (killed_stragglers_ ? "it did not end after the job had failed, and was killed"
                            : describe_death(status)) +
        last_seen({rank, latest_call((*board_)[rank].record)}, true);
    board_->blame(rank, reason);
    outcomes_[to_size(rank)] = std::make_exception_ptr(explain_failure(call_, rank, reason));
  }

  call_info call_;
  timeouts limits_;
  std::shared_ptr<const shm_segment> board_;
  mapping endings_;
  std::vector<pid_t> children_;  // 0 once reaped.
  std::vector<std::exception_ptr> outcomes_;
  bool killed_stragglers_ = false;
};

}  // namespace detail

/// Runs `body` as `ranks` forked processes, and returns when all have ended. Call it before the
/// program starts a thread or uses CUDA. The ranks' writes to memory do not reach the caller.
///
/// If a rank throws, aborts or dies, the others' collectives throw `peer_failure`, and this call
/// throws the first cause: one of lockstep's errors with its type and fields, anything else as a
/// `peer_failure` that quotes it. CUDA's, NCCL's and MPI's come as a plain `error`. Once a rank has
/// ended so, or after a timeout, ranks that do not end within 30 s (or the timeout, if that is
/// shorter) are killed.
template <rank_body Body>
void run_processes(integer ranks, Body&& body, const communicator_options& options = {},
                   call_site site = call_site::here()) {
  const detail::call_info call{"run_processes", site};
  detail::supervisor<>(call, detail::require_rank_count(call, ranks), options).run(std::ref(body));
}

}  // namespace lockstep
