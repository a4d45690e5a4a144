// Compares the collectives that a program makes on a process group of its own, and never waits.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/comm/checked_call.hpp"
#include "lockstep/comm/detail/call_checker/types.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep {

struct call_checker_options {
  integer rank;  ///< In the whole job.
  integer size;  ///< The number of ranks in the whole job.
  /// Equal calls from different places are a mismatch, in place of one warning.
  flag strict = false;
  /// Seconds after which a call that a rank has not entered fails the job. By default
  /// `LOCKSTEP_TIMEOUT`, else never, since the backend has a timeout of its own.
  std::optional<real> timeout = {};
  /// Seconds before the first warning of such a call, or half the timeout if that is less. By
  /// default `LOCKSTEP_CHECK_WARN_AFTER`, else 30.
  std::optional<real> warn_after = {};
  /// Where rank 0 listens. By default `LOCKSTEP_CHECK_PORT`, else on any free port.
  std::optional<integer> port = {};
  /// Receives each warning, and the job's failure, on any thread. It must not throw or call the
  /// checker. By default they go to standard error.
  std::function<void(std::string_view message)> message_sink = {};
  /// Called on the checker's thread when the job has failed and this rank seems to be stuck inside
  /// the backend. By default it is `_Exit(1)`. A program that can abort its backend may do that.
  std::function<void()> end_process = {};
};

/// One rank's part in checking a job whose data another library carries. Call `check` just before
/// each collective. See docs/guide/call-checker.md.
///
/// Rank 0 compares the calls on a thread. When the job fails, every rank prints the cause once, and
/// its later checks throw it. A rank that has not been thrown a mismatch or a timeout after 0.4 s
/// is ended. So is one, after 30 s, that waits for a rank that has gone.
///
/// Any thread may make any call. In a forked child they do nothing.
class call_checker {
 public:
  /// Throws `argument_error` for a bad option, and `launch_error` if rank 0 cannot listen.
  LOCKSTEP_LAZY
  explicit call_checker(const call_checker_options& options, call_site site = call_site::here())
      : impl_(detail::make_checker({"call_checker", site}, options)) {}

  /// On rank 0, the text that every rank gives to `connect`. Whoever has it can join the job.
  [[nodiscard]] std::string address() const { return impl_.get()->address(); }

  /// Starts to connect to rank 0, at `host` if given, else by the host name in `address`. Calls
  /// that were checked earlier are compared then. Until `is_connected`, a newer address replaces
  /// an older one, such as a restarted job finds in its store.
  void connect(std::string_view address, std::string_view host = {},
               call_site site = call_site::here()) {
    impl_.get()->connect({"call_checker::connect", site}, address, host);
  }
  [[nodiscard]] bool is_connected() const { return impl_.get()->is_connected(); }

  /// Numbers a subgroup for `checked_call::group`. Each of its `members` gives the same list and
  /// name. The same two again give the same number.
  int add_group(std::string_view name, std::span<const int> members,
                call_site site = call_site::here()) {
    return impl_.get()->add_group({"call_checker::add_group", site}, name, members);
  }

  /// Publishes a call, and returns without waiting for any rank. If a rank on this machine has
  /// entered another call in its place, it throws `collective_mismatch`, so that the backend never
  /// sees both. It throws the job's failure, if that is known.
  void check(const checked_call& call, call_site site = call_site::here()) {
    impl_.get()->check(call, site);
  }

  /// Says where this rank is now, for the messages about a rank that stalls or dies.
  void note(std::string_view place) { impl_.get()->note(place); }

  [[nodiscard]] bool has_failed() const { return impl_.get()->has_failed(); }
  /// Throws the job's failure, if that is known. The process is then not ended.
  void throw_if_failed() { impl_.get()->throw_if_failed(); }

  /// Fails the job with this reason, and waits up to a second for the others to hear of it.
  void abort(std::string_view reason) { impl_.get()->abort(reason); }

  /// Leaves the job, as the destructor does. That is a failure only if a rank enters a call that
  /// needs this one, and the message then quotes `reason`. It waits up to a second for this rank's
  /// calls to be compared, and throws a mismatch that has not been thrown yet. The destructor ends
  /// the process in that case. Later checks do nothing, unless the job has failed.
  void leave(std::string_view reason = {}) { impl_.get()->leave(reason); }

 private:
  detail::checker_handle impl_;
};

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/call_checker/impl.hpp"
#endif
