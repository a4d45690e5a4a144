#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/session.hpp"
#include "lockstep/core/access.hpp"

namespace lockstep {

/// Keeps a communicator's scope open until it is destroyed. Scopes close in reverse order.
class [[nodiscard]] scope_guard {
 public:
  scope_guard(scope_guard&& other) noexcept
      : scope_(std::exchange(other.scope_, nullptr)), outer_length_(other.outer_length_) {}
  scope_guard& operator=(scope_guard&&) = delete;

  ~scope_guard() {
    if (scope_ != nullptr && outer_length_ < scope_->size()) scope_->resize(outer_length_);
  }

 private:
  friend class communicator;

  scope_guard(std::string* scope, std::string_view addition)
      : scope_(scope), outer_length_(scope == nullptr ? 0 : scope->size()) {
    if (scope != nullptr) scope->append(scope->empty() ? "" : " > ").append(addition);
  }

  std::string* scope_;
  std::size_t outer_length_;
};

/// One rank's handle on a group of ranks. Get one from `run`, `run_threads`, `run_processes` or
/// `connect`, or use `local`. It serves one thread at a time.
///
/// Every collective first compares its signature with the other ranks', and can throw
/// `collective_mismatch`, `peer_failure` or `timeout_error`. After those, or after a refused
/// argument, the communicator stays failed, and every later call throws the first error.
class communicator {
 public:
  struct world_of_one {};
  constexpr explicit communicator(world_of_one /*tag*/) noexcept : internals_{nullptr, true} {}
  explicit communicator(std::unique_ptr<detail::session> joined) noexcept
      : internals_{std::move(joined), false} {}

  [[nodiscard]] int rank() const noexcept { return joined() ? joined()->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return joined() ? joined()->size() : 1; }
  [[nodiscard]] bool has_failed() const noexcept { return joined() && joined()->has_failed(); }

  /// Adds context, such as "rollout 3", to the calls made while the result lives. It is part of
  /// their signatures, so ranks that are at different steps cannot meet by accident.
  scope_guard scope(std::string_view name, std::optional<integer> number = {}) {
    return {joined() ? &joined()->scope() : nullptr,
            number ? detail::text(name, " ", std::int64_t{*number}) : std::string(name)};
  }

  /// Fails the job and returns. Every rank's current or next collective throws a `peer_failure`
  /// with this reason. On `local` it does nothing.
  void abort(std::string_view reason, call_site site = call_site::here()) {
    if (joined()) joined()->abort({"abort", site}, reason);
  }

  /// This rank's last 32 collectives, oldest first, as errors quote them.
  [[nodiscard]] std::vector<std::string> flight_record() const {
    return joined() ? joined()->flight_record() : std::vector<std::string>{};
  }

 private:
  friend struct detail::access;

  [[nodiscard]] detail::session* joined() const noexcept { return internals_.joined.get(); }

  struct {
    std::unique_ptr<detail::session> joined;
    bool is_local;
  } internals_;
};

/// A world of one, for statistics over this process alone. It has no state: it never fails, and any
/// number of threads may use it at once.
inline constinit communicator local{communicator::world_of_one{}};

namespace detail {

/// A collective in progress. With `local` there are no peers, and nothing is checked or moved.
class collective {
 public:
  collective(const context& call, session* joined) noexcept : call_(call), joined_(joined) {}

  [[nodiscard]] const context& call() const noexcept { return call_; }
  [[nodiscard]] int rank() const noexcept { return joined_ != nullptr ? joined_->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return joined_ != nullptr ? joined_->size() : 1; }
  [[nodiscard]] bool is_alone() const noexcept { return size() == 1; }

  void begin(const call_terms& terms) const noexcept {
    if (joined_ != nullptr) joined_->begin(call_, terms);
  }

  void exchange() const {
    if (joined_ != nullptr) joined_->exchange(call_);
  }

  /// Only if not alone.
  [[nodiscard]] const shared_transport& transport() const noexcept { return joined_->transport(); }

 private:
  context call_;
  session* joined_;
};

/// Runs `body(collective)`, which validates, begins and exchanges. Whatever it throws fails the
/// communicator, so that no peer is left waiting for this rank.
template <class Body>
decltype(auto) run_collective(const context& call, communicator& comm, const Body& body) {
  const auto& internals = access::internals(comm);
  session* const joined = internals.joined.get();
  if (joined == nullptr && !internals.is_local) {
    call.refuse("comm", "moved from", "use the communicator that it was moved to");
  }
  try {
    if (joined != nullptr) joined->require_healthy(call);
    return body(collective(call, joined));
  } catch (...) {
    if (joined != nullptr) joined->fail(std::current_exception());
    throw;
  }
}

}  // namespace detail

struct barrier_args {
  std::string_view label = {};  ///< Barriers match from any line, if their labels are equal.
};

/// Returns once every rank has entered a barrier. It waits for hosts only, never for a device.
inline void barrier(communicator& comm, const barrier_args& args = {},
                    call_site site = call_site::here()) {
  detail::run_collective({"barrier", site}, comm, [&](const detail::collective& step) {
    step.begin({.label = args.label, .place = detail::place_rule::any_line});
    step.exchange();
  });
}

}  // namespace lockstep
