// The definitions of train/rollout_worker.hpp.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/train/detail/rollout_workers/worker/receiver.hpp"
#include "lockstep/train/rollout_worker.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY
class basic_worker_state final : public worker_interface {
  using kind = rollout_event_kind;

 public:
  basic_worker_state(const call_info& call, std::shared_ptr<update_kernels> kernels,
                     const std::vector<listed_tensor>& tensors,
                     const rollout_worker_options& options)
      : id_(require_at_least(call, "id", options.id, 0)),
        limits_(call, options.waits),
        kernels_(std::move(kernels)),
        live_(targets_of(tensors)) {
    if (live_.empty()) call.refuse("weights", "empty", "give the model's tensors");
    if (options.staged) staged_ = staged_targets(call, *kernels_, live_, staged_memory_);
    body_writer described;
    write_tensors(described, tensors);
    client_ = new worker_client(call, config_for(call, options.address, limits_.timeout),
                                {id_, options.staged, options.partial, options.shared_memory,
                                 live_.size(), text(std::string_view(described))});
    loop_.start(call, client_);
    if (!options.staged) {
      receiver_ = std::make_unique<update_receiver>(*client_, kernels_, limits_.timeout,
                                                    limits_.while_waiting);
      return;
    }
    receiver_ = std::make_unique<update_receiver>(*client_, kernels_->beside(call), limits_.timeout,
                                                  [this] {
                                                    if (is_ending_.load()) throw connection_gone();
                                                  });
    try {
      stager_ = std::make_unique<std::thread>(start_thread([this] { stage_updates(); }));
    } catch (const std::system_error& refused) {
      call.refuse_system("start a thread", refused.code().value());
    }
  }

  ~basic_worker_state() override {
    if (process_.is_inherited()) {  // A forked child has none of the threads.
      // NOLINTNEXTLINE(*-unused-return-value)
      static_cast<void>(stager_.release()), static_cast<void>(receiver_.release());
      return;
    }
    if (std::uncaught_exceptions() > exceptions_) fail("it threw; see its output");
    is_ending_.store(true);
    client_->notify();
    if (stager_) stager_->join();
  }

  std::optional<rollout_event> receive(const call_info& call,
                                       const receive_event_args& args) override {
    client_->require_own_process(call);
    for (const double deadline = deadline_of(call, args);;) {
      auto held = client_->lock();
      client_->wait(held, deadline, [&] { return !client_->events.empty() || client_->refusal; });
      if (std::optional<queued_event> next = take_first(client_->events)) {
        is_switching_ = next->event.kind == kind::updated;
        if (next->event.kind == kind::lost && next->event.worker == id_) client_->allow_joining();
        held.unlock();
        if (handle(call, *next)) return std::move(next->event);
        continue;
      }
      const std::string warning = look_for_trainers(call);
      held.unlock();
      if (!warning.empty()) limits_.warn(warning);
      if (now() >= deadline) return std::nullopt;
      if (limits_.while_waiting) limits_.while_waiting();
    }
  }

  bool send(const call_info& call, std::span<const std::byte> message,
            const send_rollout_args& args) override {
    client_->require_own_process(call);
    const std::int64_t made_by = args.version.value_or(version_.value_or(0));
    const body_writer body = write_message(call, made_by, message);
    const auto held = client_->lock();
    if (!session_ || !session_->is_open) return false;
    if (!version_) call.refuse("the weights' version", "none", "send only after an updated event");
    if (made_by < 0 || made_by > *version_)
      call.refuse("version", text(made_by), text("give 0 to ", *version_, ", the weights' own"));
    return client_->tell(*session_, body);
  }

  [[nodiscard]] std::optional<std::int64_t> version() const noexcept override { return version_; }

  bool verify(const call_info& call) override {
    client_->require_own_process(call);
    return version_ && prove(*session_, *version_, digests_of_targets(call, *kernels_, live_));
  }

  void fail(std::string_view reason) override {
    if (process_.is_inherited()) return;  // The lock may have been copied while it was held.
    const auto held = client_->lock();
    if (client_->failure.empty()) client_->failure = reason;
  }

  [[nodiscard]] const update_kernels& kernels() const noexcept override { return *kernels_; }

  void use_nccl(const nccl_support& nccl) override {
    const auto held = client_->lock();
    receiver_->nccl = nccl;
  }

 private:
  /// Whether the event is for the user. An update that failed is not: a loss follows it.
  bool handle(const call_info& call, const queued_event& next) {
    const rollout_event& event = next.event;
    if (event.kind == kind::joined) session_ = next.session;
    if (event.kind != kind::message && event.worker == id_) version_.reset();
    if (event.kind != kind::updated) return true;
    if (!(stager_ ? switch_to_staged(call, next) : take_update(call, next))) return false;
    version_ = event.version;
    return true;
  }

  bool take_update(const call_info& call, const queued_event& update) {
    auto digests = receiver_->take(call, update.session, *update.event.version, live_);
    if (!digests) return false;
    digests_ = *std::move(digests);
    const auto held = client_->lock();
    client_->tell(*update.session, tagged(rollout_tag::holds).add(*update.event.version).add(1));
    return true;
  }

  bool switch_to_staged(const call_info& call, const queued_event& update) {
    const std::int64_t version = *update.event.version;
    bool is_proved = false;
    std::exception_ptr thrown;
    try {
      digests_ = staged_digests_;
      is_proved =
          prove(*update.session, version, digests_of_targets(call, *kernels_, live_, &staged_));
    } catch (...) {
      thrown = std::current_exception();
    }
    const auto held = client_->lock();
    is_switching_ = false;
    client_->notify();
    if (thrown) {
      client_->leave(*update.session, reason_of(thrown));
      std::rethrow_exception(thrown);
    }
    if (is_proved) client_->tell(*update.session, tagged(rollout_tag::holds).add(version).add(1));
    return is_proved;
  }

  /// Leaves the session unless the live weights' digests, `found`, are those of `version`.
  bool prove(const worker_session& session, std::int64_t version,
             const std::vector<std::uint64_t>& found) {
    const std::string difference = describe_difference(live_, found, digests_, version);
    if (difference.empty()) return true;
    version_.reset();
    const auto held = client_->lock();
    client_->leave(session, difference);
    return false;
  }

  /// The stager's thread. It starts an update only once the one before is live.
  void stage_updates() noexcept {
    const auto can_start = [&] {
      return !client_->to_stage.empty() && !is_switching_ &&
             std::none_of(
                 client_->events.begin(), client_->events.end(),
                 [](const queued_event& each) { return each.event.kind == kind::updated; });
    };
    while (!is_ending_.load()) {
      auto held = client_->lock();
      client_->wait(held, infinity, [&] { return is_ending_.load() || can_start(); });
      if (!can_start()) continue;
      const queued_event next = *take_first(client_->to_stage);
      held.unlock();
      try {
        const std::int64_t version = *next.event.version;
        auto digests =
            receiver_->take({"rollout_worker::receive", nowhere}, next.session, version, staged_);
        held.lock();
        if (digests &&
            client_->tell(*next.session, tagged(rollout_tag::holds).add(version).add(0))) {
          staged_digests_ = *std::move(digests);
          client_->events.push_back(next);
        }
      } catch (...) {  // NOLINT(*-empty-catch): the receiver has left, with the reason.
      }
      client_->notify();
    }
  }

  /// Under the lock. Throws if this worker cannot join, and returns a warning if one is due.
  std::string look_for_trainers(const call_info& call) {
    if (const std::optional<worker_refusal>& refusal = client_->refusal) {
      if (refusal->cause != worker_refusal::tensors)
        call.refuse_launch(client_->refused_setting, refusal->reason);
      const std::string_view reason = refusal->reason;
      const std::size_t headline = lesser(reason.find('\n'), reason.size());
      auto made = call.make<shape_error>(reason.substr(0, headline), reason.substr(headline));
      made.argument = refusal->argument;
      made.actual = refusal->actual;
      made.expected = refusal->expected;
      throw std::move(made);
    }
    const double alone = client_->has_joined() ? 0 : now() - client_->alone_since;
    if (alone < limits_.warn_after) next_warning_ = limits_.warn_after;
    if (alone >= limits_.timeout) {
      client_->alone_since = now();
      auto made = call.make<timeout_error>(text("worker ", id_, " did not join within ",
                                                limits_.timeout, " s: ", client_->obstacle()));
      made.seconds = limits_.timeout;
      throw std::move(made);
    }
    if (alone < next_warning_) return {};
    next_warning_ = 2 * alone;
    return call
        .make<error>(text("worker ", id_, " has not joined yet, and will give up at ",
                          limits_.timeout, " s: ", client_->obstacle()))
        .what();
  }

  std::int64_t id_;
  timeouts limits_;
  std::shared_ptr<update_kernels> kernels_;
  update_targets live_;
  int exceptions_ = std::uncaught_exceptions();
  fork_guard process_;
  double next_warning_ = limits_.warn_after;
  // As of the last event that the user has seen.
  session_pointer session_;
  std::optional<std::int64_t> version_;
  std::vector<std::uint64_t> digests_;
  // The stager has these two while no `updated` is queued or being switched to.
  update_targets staged_;
  std::vector<std::uint64_t> staged_digests_;
  std::shared_ptr<std::byte> staged_memory_;
  bool is_switching_ = false;  // Under the lock.
  std::atomic<bool> is_ending_ = false;
  worker_client* client_ = nullptr;
  event_loop_owner loop_;  // It owns `client_`.
  std::unique_ptr<update_receiver> receiver_;
  std::unique_ptr<std::thread> stager_;
};

LOCKSTEP_LAZY_DEFINITION
std::unique_ptr<worker_interface> make_rollout_worker(
    const call_info& call, const std::shared_ptr<update_kernels>& kernels,
    const named_tensors& weights, const rollout_worker_options& options) {
  return std::make_unique<basic_worker_state<>>(
      call, kernels,
      list_tensors(call, "weights", weights, kernels->context().space, use::write,
                   kernels->probe()),
      options);
}

}  // namespace lockstep::detail
