#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/options.hpp"
#include "lockstep/core/detail/access.hpp"

namespace lockstep {

/// Keeps a communicator's scope open until it is destroyed. Scopes close in reverse order, and
/// before their communicator is destroyed or assigned to.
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
/// `connect`, or use `local`. It serves one thread at a time, but any thread may call `abort`,
/// `has_failed` and `flight_record`.
///
/// Every collective first compares its signature with the other ranks', and can throw
/// `collective_mismatch`, `peer_failure` or `timeout_error`. After those, or after a refused
/// argument, the job stays failed in all its groups, and every later call throws the first error.
class communicator {
 public:
  /// Makes another `local`, for code that must own its communicator.
  struct world_of_one {};
  constexpr explicit communicator(world_of_one /*tag*/) noexcept : internals_{nullptr, true} {}

  [[nodiscard]] int rank() const noexcept { return joined() ? joined()->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return joined() ? joined()->size() : 1; }

  /// Whether this rank knows the job to have failed.
  [[nodiscard]] bool has_failed() const { return joined() != nullptr && joined()->has_failed(); }

  /// What carries the data, in words for people, such as "shared memory". Empty after `leave`.
  [[nodiscard]] std::string transport_name() const {
    return joined() ? joined()->transport_name() : "none";
  }

  /// Each rank's number in the whole job, by which errors name it.
  [[nodiscard]] std::vector<int> members() const {
    return joined() ? joined()->members() : std::vector<int>{0};
  }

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

  /// Leaves the group now, as the destructor would, once the asynchronous calls have ended. It is
  /// no failure unless another rank then waits for this one. Later collectives are refused.
  void leave() {
    if (joined()) joined()->leave();
  }

  /// This rank's last 32 calls in any of its groups, oldest first, as errors quote them.
  [[nodiscard]] std::vector<std::string> flight_record() const {
    return joined() ? joined()->flight_record() : std::vector<std::string>{};
  }

 private:
  friend struct detail::access;

  explicit communicator(std::unique_ptr<detail::group> joined) noexcept
      : internals_{std::move(joined), false} {}

  [[nodiscard]] detail::group* joined() const noexcept { return internals_.joined.get(); }

  struct {
    std::unique_ptr<detail::group> joined;
    bool is_local;
  } internals_;
};

/// A world of one, for statistics over this process alone. It has no state: it never fails, and any
/// number of threads may use it at once.
inline constinit communicator local{communicator::world_of_one{}};

namespace detail {

/// Null for `local`.
LOCKSTEP_LAZY
group* group_of(const call_info& call, communicator& comm) {
  const auto& internals = access::internals(comm);
  if (internals.is_local) return nullptr;
  if (internals.joined == nullptr) {
    call.refuse("comm", "moved from", "use the communicator that it was moved to");
  }
  if (internals.joined->has_left()) {
    call.refuse("comm", "one that this rank has left", "call leave after the last collective");
  }
  return internals.joined.get();
}

/// Runs `body(coll)` on the calling thread, after the asynchronous calls, as `run_call` does.
template <class Body>
decltype(auto) run_collective(const call_info& call, communicator& comm, const Body& body) {
  group* const joined = group_of(call, comm);
  if (joined != nullptr) joined->take_turn();
  return run_call(collective_call(call, joined), body);
}

}  // namespace detail

struct barrier_args {
  std::string_view label = {};  ///< Barriers match from any line, if their labels are equal.
};

/// Returns once every rank has entered a barrier. It waits for hosts only, never for a device.
LOCKSTEP_LAZY
void barrier(communicator& comm, const barrier_args& args = {},
             call_site site = call_site::here()) {
  detail::run_collective({"barrier", site}, comm, [&](const detail::collective_call& coll) {
    coll.begin({.label = args.label, .place = detail::place_rule::any_line});
    coll.exchange();
  });
}

}  // namespace lockstep
