// One rank's checks: it compares signatures, watches its peers and remembers the first failure.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/diagnosis.hpp"
#include "lockstep/comm/options.hpp"
#include "lockstep/comm/shared_transport.hpp"

namespace lockstep::detail {

LOCKSTEP_COLD std::string reason_of(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& cause) {
    return cause.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

class session {
 public:
  session(std::shared_ptr<const board> shared, int rank, patience limits)
      : board_(std::move(shared)),
        rank_(rank),
        limits_(std::move(limits)),
        transport_(*board_, rank) {}

  session(const session&) = delete;
  session& operator=(const session&) = delete;

  ~session() {
    if (::getpid() != owner_) return;  // A forked helper's copy does not speak for the rank.
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      board_->blame(rank_, rank_,
                    "an exception destroyed its communicator; to pass the message on, "
                    "use lockstep::run or call abort");
    }
    (*board_)[rank_].has_left.store(true);
    (*board_)[rank_].ring();
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return board_->size(); }
  [[nodiscard]] const shared_transport& transport() const noexcept { return transport_; }
  [[nodiscard]] std::string& scope() noexcept { return scope_; }
  [[nodiscard]] const std::exception_ptr& aborted() const noexcept { return aborted_; }

  [[nodiscard]] bool has_failed() const noexcept {
    return first_error_ != nullptr || board_->first_reporter() >= 0;
  }

  /// Throws the first error, if this rank or any other has had one.
  void require_healthy(const context& call) const {
    if (first_error_) std::rethrow_exception(first_error_);
    if (board_->first_reporter() >= 0) throw_reported(call);
  }

  /// Starts a collective, which must then make at least one `exchange`.
  void begin(const context& call, const call_terms& terms) noexcept {
    seat& mine = (*board_)[rank_];
    signature& record = mine.call(++sequence_);
    record.fill(sequence_, call, terms, scope_);
    digest_ = record.whole_digest();
    mine.calls.store(sequence_, std::memory_order_release);  // Publishes the record to `last_seen`.
  }

  /// One round: returns once every rank has published the same signature.
  void exchange(const context& call) {
    transport_.publish(digest_);
    bool agreed = true;
    double began = 0;
    for (int peer = 0; peer < size(); ++peer) {
      if (!transport_.arrives_soon(peer)) {
        if (began == 0) began = now();
        await(call, peer, began);
      }
      agreed = agreed && transport_.digest_of(peer) == digest_;
    }
    if (!agreed) throw explain_mismatch(call, *board_, rank_, sequence_);
  }

  /// Keeps the first error, and tells the other ranks unless one of them has failed first.
  void fail(const std::exception_ptr& thrown) {
    if (first_error_) return;
    first_error_ = thrown;
    board_->blame(rank_, rank_, reason_of(thrown));
  }

  void abort(const context& call, std::string_view reason) {
    if (!first_error_) first_error_ = std::make_exception_ptr(explain_failure(call, rank_, reason));
    aborted_ = first_error_;
    board_->blame(rank_, rank_, reason);
  }

  [[nodiscard]] std::vector<std::string> flight_record() const {
    std::vector<std::string> calls;
    const std::int64_t oldest = std::max<std::int64_t>(1, sequence_ - seat::remembered_calls + 1);
    for (std::int64_t past = oldest; past <= sequence_; ++past) {
      calls.push_back(text("#", past, " ", (*board_)[rank_].call(past).describe()));
    }
    return calls;
  }

 private:
  [[nodiscard]] std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int peer = 0; peer < size(); ++peer) {
      if (!transport_.has_arrived(peer)) ranks.push_back(peer);
    }
    return ranks;
  }

  /// A line for the first rank that has come with another call, which a missing rank would hide.
  [[nodiscard]] std::string dissent() const {
    for (int peer = 0; peer < size(); ++peer) {
      if (!transport_.has_arrived(peer) || transport_.digest_of(peer) == digest_) continue;
      return text("\n  besides, rank ", peer,
                  " has entered a different call: ", (*board_)[peer].call(sequence_).describe());
    }
    return "";
  }

  __attribute__((noinline)) void await(const context& call, int peer, double began) {
    wait_monitor monitor(call, limits_);
    for (;;) {
      transport_.doze(peer, nap_until(began + limits_.timeout));
      if (transport_.has_arrived(peer)) return;
      // Read before looking for arrivals: a rank that failed after this round has published it.
      const bool reported = board_->first_reporter() >= 0;
      const std::vector<int> absent = missing();
      if (absent.empty() || absent.front() != peer) return;
      if (reported) throw_reported(call);
      for (const int other : absent) report_if_gone(other);
      const double waited = now() - began;
      if (waited >= limits_.timeout) report_timeout(absent);
      if (board_->first_reporter() >= 0) throw_reported(call);
      monitor.tick(waited, [&] {
        return text("\n  rank ", rank_, " waits for ", rank_list(absent),
                    last_seen(*board_, absent), dissent());
      });
    }
  }

  void report_if_gone(int peer) const {
    const bool dead = board_->has_died(peer);
    const bool left = (*board_)[peer].has_left.load();
    if ((!dead && !left) || transport_.has_arrived(peer)) return;
    const char* const how = left ? "it finished, or destroyed its communicator,"
                                 : "its process ended, by a signal or a call to exit,";
    board_->blame(
        rank_, peer,
        text(how, " while others wait in collective #", sequence_, last_seen(*board_, {peer})));
  }

  void report_timeout(const std::vector<int>& absent) const {
    board_->report(rank_, {-1, limits_.timeout, rank_set(absent), {}},
                   text("\n  rank ", rank_, " waited in #", sequence_, " ",
                        (*board_)[rank_].call(sequence_).describe(), last_seen(*board_, absent),
                        dissent(), "\n  If it is only slow, raise .timeout or LOCKSTEP_TIMEOUT."));
  }

  [[noreturn]] LOCKSTEP_COLD void throw_reported(const context& call) const {
    const failure_notice& notice = (*board_)[board_->first_reporter()].notice;
    if (notice.culprit >= 0) throw explain_failure(call, notice.culprit, notice.reason.view());
    const std::vector<int> absent = notice.missing.list();
    throw_timeout(call, text(rank_list(absent), " did not arrive within ", notice.seconds, " s"),
                  notice.reason.view(), absent, notice.seconds);
  }

  std::shared_ptr<const board> board_;
  int rank_;
  patience limits_;
  shared_transport transport_;
  std::int64_t sequence_ = 0;
  std::int64_t digest_ = 0;
  std::string scope_;
  std::exception_ptr first_error_;
  std::exception_ptr aborted_;
  pid_t owner_ = ::getpid();
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace lockstep::detail
