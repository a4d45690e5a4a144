// The implementation of `group`: it numbers a rank's calls, records them, and compares their
// signatures with the other ranks' through a transport.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/plan_registry.hpp"
#include "lockstep/comm/detail/checks/scopes.hpp"
#include "lockstep/comm/detail/checks/waiter.hpp"
#include "lockstep/core/detail/fork_guard.hpp"

namespace lockstep::detail {

/// The thread of a group's asynchronous calls. It is abstract, so that only the files which make
/// such calls compile `call_queue`.
class call_worker {
 public:
  call_worker() = default;
  call_worker(const call_worker&) = delete;
  call_worker& operator=(const call_worker&) = delete;
  virtual ~call_worker() = default;

  /// Waits until every queued call has ended.
  virtual void drain() = 0;

  /// The number of the last queued call that the program has begun to wait for. Only from then on
  /// can that call's own wait be part of a deadlock. A `pending` may outlive the worker.
  std::shared_ptr<std::atomic<std::int64_t>> awaited_call;
};

LOCKSTEP_LAZY
class basic_checked_group final : public group {
 public:
  /// The whole job.
  LOCKSTEP_COLD basic_checked_group(transport backend, timeouts limits)
      : group(backend.rank, all_ranks(backend.size)),
        job_(std::make_shared<job_state>(backend.job, backend.rank, backend.size,
                                         std::move(limits))),
        backend_(std::move(backend)),
        channel_(world_channel),
        scopes_(std::make_shared<scope_stack>(nullptr, false)) {}

  /// A subgroup of `parent`.
  LOCKSTEP_COLD basic_checked_group(transport backend, const basic_checked_group& parent,
                                    const subgroup& part, std::string_view name,
                                    bool compares_parent_scopes)
      : group(backend.rank, part.job_members),
        job_(parent.job_),
        backend_(std::move(backend)),
        channel_(part.channel),
        scopes_(std::make_shared<scope_stack>(parent.scopes_, compares_parent_scopes)) {
    state_.mine.group.assign(name);
    backend_.name = parent.backend_.name;
  }

  LOCKSTEP_COLD ~basic_checked_group() override {
    if (is_inherited()) {  // The copy in a forked child must not leave or fail the job.
      static_cast<void>(worker_.release());  // NOLINT(bugprone-unused-return-value)
      static_cast<void>(new (std::nothrow) std::pair(std::move(job_), std::move(backend_)));
      return;
    }
    if (std::uncaught_exceptions() > exceptions_at_start_ && !has_left()) {
      if (channel_ == world_channel) {
        job_->failures().report(failure_record::of_rank(
            rank(),
            "an exception destroyed its communicator; to pass the message on, use a run function "
            "or call abort"));
      } else {
        job_->defer_leaving(backend_.control);
      }
    }
    leave();
  }

  [[nodiscard]] job_state& job() const noexcept { return *job_; }
  [[nodiscard]] const std::shared_ptr<job_state>& shared_job() const noexcept { return job_; }
  [[nodiscard]] const transport& backend() const noexcept { return backend_; }
  [[nodiscard]] transport& backend() noexcept { return backend_; }
  [[nodiscard]] call_state& state() noexcept { return state_; }
  [[nodiscard]] const call_scope& scope() { return scopes_->current(); }
  /// Null until the first asynchronous call sets it.
  [[nodiscard]] std::unique_ptr<call_worker>& worker() noexcept { return worker_; }

  /// Whether this is a copy in a forked child, which is not the rank.
  [[nodiscard]] bool is_inherited() const noexcept { return process_.is_inherited(); }

  [[nodiscard]] bool has_left() const noexcept override { return backend_.control == nullptr; }
  [[nodiscard]] std::string transport_name() const override { return backend_.name; }
  [[nodiscard]] bool has_device_plane() const noexcept override {
    return backend_.device != nullptr;
  }

  [[nodiscard]] bool has_failed() const override {
    if (!is_inherited()) job_->failures().poll();
    return job_->has_failed();
  }

  [[nodiscard]] LOCKSTEP_COLD std::vector<std::string> flight_record() const override {
    std::vector<std::string> calls;
    for (const auto& past : job_->record().last(32)) calls.push_back(past.call.numbered());
    return calls;
  }

  [[nodiscard]] std::size_t open_scope(std::string_view name) override {
    return scopes_->open(name);
  }
  void close_scope(std::size_t outer_length) noexcept override {
    if (!is_inherited()) scopes_->close(outer_length);  // A fork can copy a mutex that is held.
  }

  [[nodiscard]] std::function<plan_order()> add_plan(std::int64_t layout,
                                                     std::int64_t addresses) override {
    return plan_registry::add(plans_, layout, addresses);
  }

  void abort(const call_info& call, std::string_view reason) override {
    if (!is_inherited()) job_->abort(call, reason);
  }
  void fail() override {
    if (!is_inherited()) job_->fail(std::current_exception());
  }

  LOCKSTEP_COLD void leave() override {
    if (has_left() || is_inherited()) return;
    drain();
    worker_.reset();
    job_->close_channels(channel_);
    backend_ = {backend_.rank, backend_.size, {}, {}, {}};
  }

  void enter(const call_info& call) override {
    if (is_inherited()) {
      if (size() == 1) return;
      call.refuse("comm", "a copy in a forked child", "make collectives in the rank's own process");
    }
    drain();
    job_->mark_failure_observed();
    job_->register_call();
    require_free(call);
  }

  /// Counts a call that has been queued for the worker, and returns its number.
  std::int64_t issue_async() {
    job_->register_call();
    return issued_.increment();
  }

  /// Gives the rest of an open call the next number, as if it were a queued call, so that the
  /// search for deadlocks knows which ranks have come this far. `issue_async` must count it, once
  /// it needs nothing more of the program. `awaited` is as `call_worker::awaited_call`. Returns the
  /// number.
  std::int64_t begin_stage(const std::atomic<std::int64_t>& awaited) noexcept {
    state_.awaited_call = &awaited;
    return state_.mine.position.sequence = ++sequence_;
  }

  /// Throws the first error, if this rank or any other has had one.
  void require_healthy(const call_info& call) const {
    if (job_->has_failed()) throw_first_error(call);
  }

  /// The same for a new call, which fails the job if an earlier one is still open.
  void require_free(const call_info& call) const {
    require_healthy(call);
    if (state_.stays_open) refuse_second_call(call);
  }

  void begin(const call_info& call, const call_terms& terms,
             const call_scope* queued_scope) override {
    call_position position = {channel_, sequence_ + 1};
    if (terms.partner == everyone) {
      ++sequence_;
      if (queued_scope == nullptr) issued_.increment();
    } else {
      position = next_with(terms.partner);
    }
    state_.mine.fill(position, call, terms, queued_scope != nullptr ? *queued_scope : scope());
    state_.partner = terms.partner;
    state_.rounds = 0;
    state_.straggler = -1;
    state_.awaited_call = queued_scope != nullptr ? worker_->awaited_call.get() : nullptr;
    state_.has_waited = false;
  }

  /// One round: returns once every rank has announced the same signature.
  void exchange(const call_info& call) override {
    backend_.control->announce(state_.mine, state_.partner);
    // After the announcement, so that recording overlaps with its transfer.
    if (state_.rounds++ == 0 && !is_inherited())
      entry_ = job_->record().open(state_.mine, entered_ = ticks());
    const round_status seen = backend_.control->await(0);
    if (seen.straggler >= 0) state_.straggler = seen.straggler;
    state_.has_waited = state_.has_waited || seen.was_slow;
    if (!seen.complete || seen.mismatch) wait_for_round(call);
    if (state_.mine.list_length >= 0 && state_.rounds == 1) compare_plans(call);
  }

  void agree(const call_info& call) override {
    if (state_.rounds == 0) exchange(call);
  }

  void wait(const call_info& call, wait_attempt finish) override { waiter_for(call).until(finish); }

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

  LOCKSTEP_COLD void disagree(const call_info& call, std::string_view headline,
                              std::string_view lines, std::string_view remedy) override {
    state_.only_lists_differ = false;
    waiter_for(call).disagree(headline, lines, remedy);
  }

  [[nodiscard]] bool resumes_despite_lists() noexcept override {
    if (state_.only_lists_differ) state_.mine.whole_digest = state_.mine.digest_without_list();
    return state_.only_lists_differ;
  }

  /// A call of one round that did not wait is recorded with no length, which saves a clock read.
  void end() noexcept override {
    if (entry_ < 0) return;
    const bool took_time = state_.has_waited || state_.rounds > 1;
    job_->record().close(std::exchange(entry_, -1), took_time ? ticks() : entered_,
                         state_.straggler < 0 ? -1 : members()[to_size(state_.straggler)]);
  }

  [[nodiscard]] std::span<region> spare_regions(std::size_t which) override {
    return {&spare_regions_[which * members().size()], members().size()};
  }

 private:
  void drain() {
    if (!worker_) return;
    worker_->awaited_call->store(issued_.count());
    worker_->drain();
  }

  /// The position of the next send or receive with `partner`. Each pair has a channel of its own.
  __attribute__((noinline)) call_position next_with(int partner) {
    if (!pairs_) pairs_ = std::make_unique<channel_counter*[]>(members().size());
    channel_counter*& pair = pairs_[to_size(partner)];
    if (pair == nullptr) {
      digest channel;
      channel.add(channel_)
          .add("pair")
          .add(std::min(rank(), partner))
          .add(std::max(rank(), partner));
      pair = &job_->open_channel(channel.value(), channel_);
    }
    return {pair->channel, pair->increment()};
  }

  [[nodiscard]] waiter waiter_for(const call_info& call) {
    return {call, *job_, *backend_.control, members(), channel_, state_};
  }

  __attribute__((noinline)) void wait_for_round(const call_info& call) {
    waiter_for(call).until_agreed();
  }

  __attribute__((noinline)) void compare_plans(const call_info& call) {
    backend_.control->read_plans(plans_in_call_);
    if (const auto history = find_different_plans(plans_in_call_)) report_plans(call, *history);
  }

  /// Throws on request. Otherwise it warns, once for each place and kind of call.
  LOCKSTEP_COLD void report_plans(const call_info& call, std::uint32_t history) {
    const signature& mine = state_.mine;
    const std::int64_t place = combine_digests(mine.call_digest, mine.place_digest);
    if (std::find(warned_at_.begin(), warned_at_.end(), place) != warned_at_.end()) return;
    const std::string headline = text("the ranks use different plans in ", mine.numbered());
    const std::string lines = describe_plans(plans_in_call_, history, members());
    constexpr std::string_view remedy =
        "Unnamed plans with the same dtypes and shapes are numbered as they are made. Every rank "
        "must use its plans in the same order. If they are only made in different orders, give "
        "each a .name.";
    if (job_->limits().strict_plan_order) return disagree(call, headline, lines, remedy);
    warned_at_.push_back(place);
    job_->limits().warn(call.make<error>(headline, text(lines, "\n  ", remedy)).what());
  }

  LOCKSTEP_COLD void throw_first_error(const call_info& call) const {
    job_->failures().poll();  // An abort from another thread may still have to be sent.
    if (const std::exception_ptr first = job_->first_error()) std::rethrow_exception(first);
    const failure_record* const failure = job_->failures().first_report();
    // A rank that is late for a mismatch enters that call, so that its error shows its own too.
    if (failure == nullptr || (failure->kind == failure_record::cause::mismatch &&
                               failure->position == call_position{channel_, sequence_ + 1})) {
      return;
    }
    try {
      throw_failure(call, *failure, job_->size());
    } catch (...) {
      job_->fail(std::current_exception());  // Later calls throw this same error.
      throw;
    }
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_second_call(const call_info& call) const {
    try {
      call.refuse("comm", text("still in ", state_.mine.describe()),
                  "make this call after end_step, or on a second communicator from split");
    } catch (...) {
      job_->fail(std::current_exception());
      throw;
    }
  }

  std::shared_ptr<job_state> job_;
  transport backend_;
  std::int64_t channel_;
  std::shared_ptr<scope_stack> scopes_;
  channel_counter& issued_ = job_->open_channel(channel_, channel_);
  std::int64_t sequence_ = 0;  // Of the last collective begun. Queued ones are only in `issued_`.
  call_state state_;
  std::int64_t entry_ = -1;  // The call's number in the flight record, while it is open.
  std::int64_t entered_ = 0;
  std::unique_ptr<channel_counter*[]> pairs_;  // By partner, from the first send or receive on.
  std::unique_ptr<region[]> spare_regions_ = std::make_unique<region[]>(2 * members().size());
  std::shared_ptr<plan_registry> plans_ = std::make_shared<plan_registry>();
  std::vector<plan_order> plans_in_call_ = std::vector<plan_order>(members().size());
  std::vector<std::int64_t> warned_at_;
  std::unique_ptr<call_worker> worker_;
  fork_guard process_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};
using checked_group = basic_checked_group<>;

/// The communicator of a whole job.
LOCKSTEP_LAZY_COLD communicator make_communicator(transport backend, timeouts limits) {
  return access::make<communicator>(
      std::make_unique<checked_group>(std::move(backend), std::move(limits)));
}

/// For code that needs a group's transport or job. Null stays null.
LOCKSTEP_LAZY
checked_group* as_checked(group* abstract) noexcept {
  return static_cast<checked_group*>(abstract);
}

}  // namespace lockstep::detail
