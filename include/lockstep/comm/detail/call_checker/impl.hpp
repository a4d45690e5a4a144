// A call checker's arguments, its lock and its thread.
#pragma once

#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/comm/call_checker.hpp"
#include "lockstep/comm/detail/bootstrap/tcp_config.hpp"
#include "lockstep/comm/detail/call_checker/client.hpp"
#include "lockstep/comm/detail/call_checker/server.hpp"
#include "lockstep/comm/detail/checks/wait_monitor.hpp"
#include "lockstep/comm/detail/transport/transport.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_COLD check_rules read_check_rules(const call_info& call,
                                                const call_checker_options& options) {
  const bool has_timeout = options.timeout || is_set("LOCKSTEP_TIMEOUT");
  const double usual = read_number(call, "LOCKSTEP_CHECK_WARN_AFTER", 1e-3, infinity).value_or(30);
  const timeouts limits(
      call, {.timeout = options.timeout, .warn_after = options.warn_after.value_or(usual)});
  const double timeout = has_timeout ? limits.timeout : infinity;
  return {require_from_to(call, "size", options.size, 1, most_ranks), options.strict,
          lesser(limits.warn_after, timeout / 2), timeout};
}

LOCKSTEP_LAZY
class basic_running_checker final : public checker {
 public:
  LOCKSTEP_COLD basic_running_checker(const call_info& call, const call_checker_options& options)
      : rules_(read_check_rules(call, options)),
        rank_(require_from_to(call, "rank", options.rank, 0, rules_.size - 1)),
        end_process_(options.end_process),
        client_(rank_, rules_, options.message_sink ? options.message_sink : print_line) {
    client_.add_group("", all_ranks(rules_.size));
    if (rank_ == 0) start_server(call, options.port);
    try {
      thread_ = start_thread([this] { watch(); });
    } catch (const std::system_error& refused) {
      call.refuse_system("start the checker's thread", refused.code().value());
    }
  }

  [[nodiscard]] std::string address() const override { return address_; }

  void connect(const call_info& call, std::string_view address, std::string_view host) override {
    const check_address parsed = check_address::parse(call, address);
    if (const auto held = lock()) client_.connect(parsed, rank_ == 0 ? "::1" : host);
  }

  [[nodiscard]] bool is_connected() const override {
    const auto held = lock();
    return held && client_.link().is_welcomed();
  }

  int add_group(const call_info& call, std::string_view name,
                std::span<const int> members) override {
    const std::vector<int> sorted = sorted_ranks({members.begin(), members.end()});
    bool has_this_rank = false;
    for (std::size_t i = 0; i < sorted.size(); ++i) {
      require_from_to(call, "a member", sorted[i], 0, rules_.size - 1);
      if (i > 0 && sorted[i] == sorted[i - 1]) {
        call.refuse("a member", text(sorted[i], " twice"), "list each rank once");
      }
      has_this_rank = has_this_rank || sorted[i] == rank_;
    }
    if (!has_this_rank) {
      call.refuse("members", text("without rank ", rank_), "add a group only on its own ranks");
    }
    const auto held = lock();
    return held ? client_.add_group(name, sorted) : 0;
  }

  void check(const checked_call& call, call_site site) override {
    auto held = lock();
    if (!held) return;
    if (call.group < 0 || call.group >= client_.groups()) {
      call_info{"call_checker::check", site}.refuse("group", text(std::int64_t{call.group}),
                                                    "give 0, or a result of add_group");
    }
    throw_any_failure();
    connect_if_rank_0();
    const std::string own_place = call.place.empty() ? text(site.file_name(), ":", site.line) : "";
    if (client_.post(call, call.place.empty() ? own_place : call.place)) await_server(held);
    throw_any_failure();
  }

  void note(std::string_view place) override {
    if (const auto held = lock()) client_.note(place);
  }

  [[nodiscard]] bool has_failed() const override {
    const auto held = lock();
    return held && client_.failure();
  }

  void throw_if_failed() override {
    if (const auto held = lock()) throw_any_failure();
  }

  void abort(std::string_view reason) override {
    if (auto held = lock()) depart(held, true, reason);
  }

  void leave(std::string_view reason) override {
    auto held = lock();
    if (held && depart(held, false, reason) &&
        client_.failure()->kind == failure_record::cause::mismatch) {
      throw_any_failure();
    }
  }

  /// A forked child leaks it: it has no such thread, and may have copied a half-made change.
  void destroy() noexcept override {
    if (process_.is_inherited()) return;
    try {
      leave(std::uncaught_exceptions() > exceptions_ ? "it threw an exception" : "");
    } catch (...) {
      end();
    }
    is_stopping_.store(true);
    thread_.join();
    delete this;
  }

 private:
  using held_lock = std::unique_lock<std::mutex>;
  /// How long a posted call stays corked.
  static constexpr int tick_milliseconds = 25;
  static constexpr double longest_wait = 1;

  /// One write, so that the ranks' messages do not interleave.
  static void print_line(std::string_view message) {
    const sigpipe_ignored guard;
    static_cast<void>(std::fputs(text(message, "\n").c_str(), stderr));
  }

  /// It holds nothing in a forked child.
  [[nodiscard]] held_lock lock() const {
    return process_.is_inherited() ? held_lock() : held_lock(mutex_);
  }

  LOCKSTEP_COLD void start_server(const call_info& call, std::optional<integer> given_port) {
    // The backend and its store need a descriptor for each rank too, and must not run out.
    const rlim_t needed = 3 * to_size(rules_.size) + 64;
    rlimit files = {};
    if (::getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < needed) {
      call.refuse_launch("", text("rank 0 may open ", files.rlim_cur, " files, but needs ", needed,
                                  " with the check; raise its ulimit -n"));
    }
    const int port = given_port ? require_from_to(call, "port", *given_port, 0, 65535)
                                : read_number(call, "LOCKSTEP_CHECK_PORT", 1, 65535).value_or(0);
    descriptor listener = listen_everywhere(port);
    if (!listener) {
      call.refuse_launch(port == 0 ? "" : "LOCKSTEP_CHECK_PORT",
                         text("rank 0 cannot listen on port ", port, ": ", system_message(errno),
                              "; set LOCKSTEP_CHECK_PORT to a free one"));
    }
    const check_address own{digest().add(make_nonce()).value(),
                            ip_address(listener, ::getsockname).port(), this_host()};
    server_.start(call, new check_server(call, rules_, own.key, std::move(listener)));
    address_ = own.written();
  }

  /// No sooner than needed, since a job that is killed before all have come leaves its file.
  void connect_if_rank_0() {
    if (rank_ != 0 || client_.link().has_address() || client_.is_over()) return;
    client_.connect(check_address::parse(checker_call, address_), "::1");
  }

  void throw_any_failure() {
    if (!client_.failure()) return;
    client_.spare();
    throw_failure(checker_call, *client_.failure(), rules_.size);
  }

  LOCKSTEP_COLD void await_server(held_lock& held) {
    const double deadline = now() + longest_wait;
    for (client_.serve(); !client_.is_over() && now() < deadline; client_.serve()) {
      held.unlock();
      wait_for_socket({}, 0);  // Sleeps 1 ms.
      held.lock();
    }
  }

  /// Says whether the job has failed, and this rank would have been ended for it.
  LOCKSTEP_COLD bool depart(held_lock& held, bool aborts, std::string_view reason) {
    connect_if_rank_0();
    client_.serve();
    client_.depart(aborts, reason);
    if (client_.link().has_address()) await_server(held);
    client_.close();
    server_.reset();
    return client_.spare();
  }

  void watch() noexcept {
    try {
      while (!is_stopping_.load()) {
        held_lock held(mutex_);
        client_.serve();
        pollfd watched{client_.link().socket(), POLLIN, 0};
        const bool must_end = client_.must_end();
        held.unlock();
        if (must_end) end();
        ::poll(&watched, 1, tick_milliseconds);
      }
    } catch (...) {  // Out of memory.
      print_line("lockstep::check: this rank no longer hears of the job's failures");
    }
  }

  void end() const noexcept {
    if (end_process_) return end_process_();
    std::_Exit(1);
  }

  check_rules rules_;
  int rank_;
  std::function<void()> end_process_;
  std::string address_;
  fork_guard process_;
  int exceptions_ = std::uncaught_exceptions();
  event_loop_owner server_;
  mutable std::mutex mutex_;  // It guards `client_` and `server_`.
  mutable check_client client_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

LOCKSTEP_LAZY_DEFINITION
checker* make_checker(const call_info& call, const call_checker_options& options) {
  return new basic_running_checker<>(call, options);
}

}  // namespace lockstep::detail
