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

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/call_queue.hpp"
#include "lockstep/comm/detail/checks/waiter.hpp"

namespace lockstep::detail {

class checked_group final : public group {
 public:
  /// The whole job.
  checked_group(transport backend, timeouts limits)
      : group(backend.rank, all_ranks(backend.size)),
        member_(std::make_shared<job_state>(backend.job, backend.rank, backend.size,
                                            std::move(limits))),
        backend_(std::move(backend)),
        channel_(world_channel) {}

  /// A part of `parent`'s group.
  checked_group(transport backend, const checked_group& parent, const subgroup& part,
                std::string_view name)
      : group(backend.rank, part.job_members),
        member_(parent.member_),
        backend_(std::move(backend)),
        channel_(part.channel) {
    state_.mine.group.assign(name);
    backend_.name = parent.backend_.name;
  }

  ~checked_group() override {
    if (::getpid() != owner_) {             // A forked helper's copy does not speak for the rank.
      static_cast<void>(queue_.release());  // NOLINT(bugprone-unused-return-value)
      static_cast<void>(new (std::nothrow) std::pair(std::move(member_), std::move(backend_)));
      return;
    }
    if (std::uncaught_exceptions() > exceptions_at_start_ && !has_left()) {
      if (channel_ == world_channel) {
        member_->failures().report(failure_notice::of_rank(
            rank(),
            "an exception destroyed its communicator; to pass the message on, use a run function "
            "or call abort"));
      } else {
        member_->keep_seat(backend_.control);
      }
    }
    leave();
  }

  [[nodiscard]] job_state& job() const noexcept { return *member_; }
  [[nodiscard]] const std::shared_ptr<job_state>& shared_job() const noexcept { return member_; }
  [[nodiscard]] const transport& backend() const noexcept { return backend_; }
  [[nodiscard]] transport& backend() noexcept { return backend_; }
  [[nodiscard]] call_state& state() noexcept { return state_; }

  [[nodiscard]] bool has_left() const noexcept override { return backend_.control == nullptr; }
  [[nodiscard]] std::string transport_name() const override { return backend_.name; }
  [[nodiscard]] bool has_device_plane() const noexcept override {
    return backend_.device != nullptr;
  }

  [[nodiscard]] bool has_failed() const override {
    member_->failures().poll();
    return member_->is_troubled();
  }

  [[nodiscard]] std::vector<std::string> flight_record() const override {
    std::vector<std::string> calls;
    for (const auto& past : member_->record().last(32)) calls.push_back(past.call.numbered());
    return calls;
  }

  void abort(const call_info& call, std::string_view reason) override {
    member_->abort(call, reason);
  }
  void fail() override { member_->fail(std::current_exception()); }

  void leave() override {
    if (has_left()) return;
    drain();
    queue_.reset();
    for (const auto& [partner, pair] : pairs_) member_->close(pair.channel);
    member_->close(channel_);
    backend_ = {backend_.rank, backend_.size, {}, {}, {}};
  }

  void enter(const call_info& call) override {
    drain();
    member_->note_blocking_call();
    member_->note_call();
    require_healthy(call);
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
  void require_healthy(const call_info& call) const {
    if (member_->is_troubled()) throw_trouble(call);
  }

  void begin(const call_info& call, const call_terms& terms,
             const std::string* queued_scope) override {
    call_position position = {channel_, sequence_ + 1};
    if (terms.partner == everyone) {
      ++sequence_;
      if (queued_scope == nullptr) count_issue(issued_);
    } else {
      position = next_with(terms.partner);
    }
    state_.mine.fill(position, call, terms, queued_scope != nullptr ? *queued_scope : scope());
    state_.partner = terms.partner;
    state_.rounds = 0;
    state_.straggler = -1;
    state_.awaited_call = queued_scope != nullptr ? awaited_call_.get() : nullptr;
    state_.has_waited = false;
  }

  /// One round: returns once every rank has announced the same signature.
  void exchange(const call_info& call) override {
    backend_.control->announce(state_.mine, state_.partner);
    // After the announcement, so that it costs nothing while that travels.
    if (state_.rounds++ == 0) place_ = member_->record().open(state_.mine, entered_ = ticks());
    const round_status seen = backend_.control->await(0);
    if (seen.straggler >= 0) state_.straggler = seen.straggler;
    state_.has_waited = state_.has_waited || seen.was_slow;
    if (!seen.complete || seen.mismatch) waiter_for(call).until_agreed();
  }

  void agree(const call_info& call) override {
    if (state_.rounds == 0) exchange(call);
  }

  void wait(const call_info& call, attempt finish) override { waiter_for(call).until(finish); }

  [[nodiscard]] data_plane* plane_for(const call_info& call, memory_space space) override {
    const bool on_host = space == memory_space::host;
    data_plane* const plane = !on_host      ? backend_.device.get()
                              : size() == 1 ? nullptr
                                            : backend_.host.get();
    if (plane == nullptr && size() > 1) {
      call.refuse("comm", "a communicator for host memory",
                  "connect through NCCL, or copy the operands to the host");
    }
    if (!on_host && state_.mine.is_on_device == 0) {
      state_.mine.mark_on_device();
      exchange(call);
    }
    if (plane == nullptr || !plane->carries_signatures()) {
      agree(call);
      state_.has_waited = true;
    }
    return plane;
  }

  void disagree(const call_info& call, std::string_view headline, std::string_view lines,
                std::string_view remedy) override {
    state_.only_lists_differ = false;
    waiter_for(call).disagree(headline, lines, remedy);
  }

  [[nodiscard]] bool resumes_despite_lists() noexcept override {
    if (state_.only_lists_differ) state_.mine.whole_digest = state_.mine.digest_without_list();
    return state_.only_lists_differ;
  }

  /// Ends the call's record. One prompt round is not worth a second look at the clock.
  void end() noexcept override {
    if (place_ < 0) return;
    const bool took_time = state_.has_waited || state_.rounds > 1;
    member_->record().close(std::exchange(place_, -1), took_time ? ticks() : entered_,
                            state_.straggler < 0 ? -1 : members()[to_size(state_.straggler)]);
  }

  /// Room for a region of each rank, so that no call allocates it.
  [[nodiscard]] std::span<region> spare_regions(std::size_t which) override {
    spare_regions_[which].resize(members().size());
    return spare_regions_[which];
  }

 private:
  struct pair_channel {
    std::int64_t channel;
    std::atomic<std::int64_t>* issued;
  };

  static std::vector<int> all_ranks(int size) {
    std::vector<int> ranks(to_size(size));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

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

  [[nodiscard]] waiter waiter_for(const call_info& call) {
    return {call, *member_, *backend_.control, members(), channel_, state_};
  }

  LOCKSTEP_COLD void throw_trouble(const call_info& call) const {
    member_->failures().poll();  // An abort from another thread may still have to be sent.
    if (const std::exception_ptr first = member_->first_error()) std::rethrow_exception(first);
    const failure_notice* const notice = member_->failures().first_report();
    // A rank that is late for a mismatch enters it, so that its error shows its own call too.
    if (notice == nullptr || (notice->kind == failure_notice::cause::mismatch &&
                              notice->position == call_position{channel_, sequence_ + 1})) {
      return;
    }
    try {
      throw_notice(call, *notice, member_->size());
    } catch (...) {
      member_->fail(std::current_exception());  // Later calls throw this same error.
      throw;
    }
  }

  std::shared_ptr<job_state> member_;
  transport backend_;
  std::int64_t channel_;
  std::atomic<std::int64_t>& issued_ = member_->progress(channel_);
  std::int64_t sequence_ = 0;
  call_state state_;
  std::int64_t place_ = -1;  // Of the call in the flight record.
  std::int64_t entered_ = 0;
  std::map<int, pair_channel> pairs_;
  std::array<std::vector<region>, 2> spare_regions_;
  std::shared_ptr<std::atomic<std::int64_t>> awaited_call_ =
      std::make_shared<std::atomic<std::int64_t>>(0);
  std::unique_ptr<call_queue> queue_;
  pid_t owner_ = ::getpid();
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// The communicator of a whole job.
LOCKSTEP_LAZY
communicator make_communicator(transport backend, timeouts limits) {
  return access::make<communicator>(
      std::make_unique<checked_group>(std::move(backend), std::move(limits)));
}

/// For the code that builds on a group's parts. Null stays null.
inline checked_group* as_checked(group* abstract) noexcept {
  return static_cast<checked_group*>(abstract);
}

}  // namespace lockstep::detail
