// One rank's place in one group: it numbers the calls, records them and has them compared.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/call_queue.hpp"
#include "lockstep/comm/watch.hpp"

namespace lockstep::detail {

class session {
 public:
  /// The whole job.
  session(transport carrier, patience limits)
      : member_(std::make_shared<membership>(carrier.job, carrier.rank, carrier.size,
                                             std::move(limits))),
        carrier_(std::move(carrier)),
        members_(to_size(size())),
        channel_(world_channel) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  /// A part of `parent`'s group.
  session(transport carrier, const session& parent, const subgroup& part, std::string_view name)
      : member_(parent.member_),
        carrier_(std::move(carrier)),
        members_(part.job_members),
        channel_(part.channel) {
    state_.mine.group.assign(name);
    carrier_.name = parent.carrier_.name;
  }

  session(const session&) = delete;
  session& operator=(const session&) = delete;

  ~session() {
    if (::getpid() != owner_) {             // A forked helper's copy does not speak for the rank.
      static_cast<void>(queue_.release());  // NOLINT(bugprone-unused-return-value)
      static_cast<void>(new (std::nothrow) std::pair(std::move(member_), std::move(carrier_)));
      return;
    }
    if (std::uncaught_exceptions() > exceptions_at_start_ && !has_left()) {
      if (channel_ == world_channel) {
        member_->link().report(failure_notice::of_rank(
            rank(),
            "an exception destroyed its communicator; to pass the message on, use a run function "
            "or call abort"));
      } else {
        member_->keep_seat(carrier_.control);
      }
    }
    leave();
  }

  [[nodiscard]] int rank() const noexcept { return carrier_.rank; }
  [[nodiscard]] int size() const noexcept { return carrier_.size; }
  [[nodiscard]] membership& member() const noexcept { return *member_; }
  [[nodiscard]] const std::shared_ptr<membership>& shared_member() const noexcept {
    return member_;
  }
  [[nodiscard]] const transport& carrier() const noexcept { return carrier_; }
  [[nodiscard]] transport& carrier() noexcept { return carrier_; }
  [[nodiscard]] const std::vector<int>& members() const noexcept { return members_; }
  [[nodiscard]] call_state& state() noexcept { return state_; }
  [[nodiscard]] std::string& scope() noexcept { return scope_; }
  [[nodiscard]] bool has_left() const noexcept { return carrier_.control == nullptr; }

  void leave() {
    if (has_left()) return;
    drain();
    queue_.reset();
    for (const auto& [partner, pair] : pairs_) member_->close(pair.channel);
    member_->close(channel_);
    carrier_ = {carrier_.rank, carrier_.size, {}, {}, {}};
  }

  /// Lets the asynchronous calls end, since calls must keep their order.
  void take_turn() {
    drain();
    member_->note_blocking_call();
    member_->note_call();
  }

  /// False if the system refuses a thread. The caller then runs the collective itself.
  bool start_worker() {
    try {
      if (!queue_) queue_ = std::make_unique<call_queue>();
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  /// Runs a collective on the worker, once that is started. `task` must not throw.
  queue_ticket enqueue(std::function<void()> task) {
    member_->note_call();
    queue_->push(std::move(task));
    return {awaited_call_, count_issue(issued_)};
  }

  /// Throws the first error, if this rank or any other has had one.
  void require_healthy(const context& call) const {
    if (member_->is_troubled()) throw_trouble(call);
  }

  /// Starts a call, which must then make at least one `exchange`. `queued_scope` is the scope in
  /// which an asynchronous call was issued, and null for the others.
  void begin(const context& call, const call_terms& terms, const std::string* queued_scope) {
    call_position position = {channel_, sequence_ + 1};
    if (terms.partner == everyone) {
      ++sequence_;
      if (queued_scope == nullptr) count_issue(issued_);
    } else {
      position = next_with(terms.partner);
    }
    state_.mine.fill(position, call, terms, queued_scope != nullptr ? *queued_scope : scope_);
    state_.partner = terms.partner;
    state_.rounds = 0;
    state_.straggler = -1;
    state_.awaited_call = queued_scope != nullptr ? awaited_call_.get() : nullptr;
    state_.has_waited = false;
  }

  /// One round: returns once every rank has announced the same signature.
  void exchange(const context& call) {
    carrier_.control->announce(state_.mine, state_.partner);
    // After the announcement, so that it costs nothing while that travels.
    if (state_.rounds++ == 0) place_ = member_->record().open(state_.mine, entered_ = ticks());
    const attendance seen = carrier_.control->await(0);
    if (seen.straggler >= 0) state_.straggler = seen.straggler;
    state_.has_waited = state_.has_waited || seen.was_slow;
    if (!seen.complete || seen.dissent) slow_.settle(*this, call);
  }

  void wait(const context& call, const attempt& finish) { slow_.wait(*this, call, finish); }

  [[noreturn]] void disagree(const context& call, std::string_view headline, std::string_view lines,
                             std::string_view remedy) {
    slow_.disagree(*this, call, headline, lines, remedy);
    __builtin_unreachable();
  }

  /// Ends the call's record. One prompt round is not worth a second look at the clock.
  void end() noexcept {
    if (place_ < 0) return;
    const bool took_time = state_.has_waited || state_.rounds > 1;
    member_->record().close(std::exchange(place_, -1), took_time ? ticks() : entered_,
                            state_.straggler < 0 ? -1 : members_[to_size(state_.straggler)]);
  }

  /// Room for a region of each rank, so that no call allocates it.
  [[nodiscard]] std::span<region> spare_regions(std::size_t which) {
    spare_regions_[which].resize(members_.size());
    return spare_regions_[which];
  }

 private:
  struct pair_channel {
    std::int64_t channel;
    std::atomic<std::int64_t>* issued;
  };

  /// Relaxed, and no read-modify-write: one thread at a time issues a channel's calls.
  static std::int64_t count_issue(std::atomic<std::int64_t>& issued) noexcept {
    const std::int64_t count = issued.load(std::memory_order_relaxed) + 1;
    issued.store(count, std::memory_order_relaxed);
    return count;
  }

  void drain() {
    if (!queue_) return;
    awaited_call_->store(issued_.load(std::memory_order_relaxed));
    queue_->drain();
  }

  __attribute__((noinline)) call_position next_with(int partner) {
    auto found = pairs_.find(partner);
    if (found == pairs_.end()) {
      const std::int64_t channel = digest()
                                       .add(channel_)
                                       .add("pair")
                                       .add(std::min(rank(), partner))
                                       .add(std::max(rank(), partner))
                                       .value();
      found = pairs_.emplace(partner, pair_channel{channel, &member_->progress(channel)}).first;
    }
    return {found->second.channel, count_issue(*found->second.issued)};
  }

  [[nodiscard]] watch watch_over(const context& call) {
    return {call, *member_, *carrier_.control, members_, channel_, state_};
  }

  /// Through pointers, so that only a file which makes a session compiles the diagnoses.
  struct slow_paths {
    void (*settle)(session&, const context&);
    void (*wait)(session&, const context&, const attempt&);
    void (*disagree)(session&, const context&, std::string_view, std::string_view,
                     std::string_view);
  };

  LOCKSTEP_COLD void throw_trouble(const context& call) const {
    member_->link().poll();  // An abort from another thread may still have to be sent.
    if (const std::exception_ptr first = member_->first_error()) std::rethrow_exception(first);
    const failure_notice* const notice = member_->link().first_report();
    // A rank that is late for a mismatch enters it, so that its error shows its own call too.
    if (notice == nullptr || (notice->kind == failure_notice::cause::mismatch &&
                              notice->position == call_position{channel_, sequence_ + 1})) {
      return;
    }
    throw_notice(call, *notice, member_->size());
  }

  slow_paths slow_ = {
      [](session& own, const context& call) { own.watch_over(call).until_agreed(); },
      [](session& own, const context& call, const attempt& finish) {
        own.watch_over(call).until(finish);
      },
      [](session& own, const context& call, std::string_view headline, std::string_view lines,
         std::string_view remedy) { own.watch_over(call).disagree(headline, lines, remedy); }};
  std::shared_ptr<membership> member_;
  transport carrier_;
  std::vector<int> members_;
  std::int64_t channel_;
  std::atomic<std::int64_t>& issued_ = member_->progress(channel_);
  std::int64_t sequence_ = 0;
  call_state state_;
  std::int64_t place_ = -1;  // Of the call in the flight record.
  std::int64_t entered_ = 0;
  std::string scope_;
  std::map<int, pair_channel> pairs_;
  std::array<std::vector<region>, 2> spare_regions_;
  std::shared_ptr<std::atomic<std::int64_t>> awaited_call_ =
      std::make_shared<std::atomic<std::int64_t>>(0);
  std::unique_ptr<call_queue> queue_;
  pid_t owner_ = ::getpid();
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace lockstep::detail
