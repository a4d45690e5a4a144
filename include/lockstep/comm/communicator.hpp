// The communicator, one rank's handle on a group of ranks, with its scopes and `barrier`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/group.hpp"
#include "lockstep/comm/op.hpp"
#include "lockstep/comm/options.hpp"
#include "lockstep/core/detail/access.hpp"
#include "lockstep/exec/simd_level.hpp"
#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

/// Keeps a communicator's scope open until it is destroyed. Scopes close in reverse order, and
/// before their communicator is destroyed or assigned to.
class [[nodiscard]] scope_guard {
 public:
  scope_guard(scope_guard&& other) noexcept
      : group_(std::exchange(other.group_, nullptr)), outer_length_(other.outer_length_) {}
  scope_guard& operator=(scope_guard&&) = delete;

  ~scope_guard() {
    if (group_ != nullptr) group_->close_scope(outer_length_);
  }

 private:
  friend class communicator;

  scope_guard(detail::group* group, std::string_view name)
      : group_(group), outer_length_(group == nullptr ? 0 : group->open_scope(name)) {}

  detail::group* group_;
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
  constexpr explicit communicator(world_of_one /*tag*/) noexcept {}

  /// This rank's number in the group, and how many ranks that has.
  [[nodiscard]] int rank() const noexcept { return group() ? group()->rank() : 0; }
  [[nodiscard]] int size() const noexcept { return group() ? group()->size() : 1; }

  /// Whether this rank knows the job to have failed.
  [[nodiscard]] bool has_failed() const { return group() != nullptr && group()->has_failed(); }

  /// What carries the data, in words for people, such as "shared memory". Empty after `leave`.
  [[nodiscard]] std::string transport_name() const {
    return group() ? group()->transport_name() : "none";
  }

  /// Each rank's number in the whole job, by which errors name it.
  [[nodiscard]] std::vector<int> members() const {
    return group() ? group()->members() : std::vector<int>{0};
  }

  /// Adds context, such as "rollout 3", to the calls made while the result lives. It is part of
  /// their signatures, so ranks that are at different steps cannot meet by accident. The calls
  /// of subgroups show it too, and compare it if `split` was asked to.
  scope_guard scope(std::string_view name, std::optional<integer> number = {}) {
    return {group(), number ? detail::text(name, " ", std::int64_t{*number}) : std::string(name)};
  }

  /// Fails the job and returns. Every rank's current or next collective throws a `peer_failure`
  /// with this reason. On `local`, or in a forked child, it does nothing.
  void abort(std::string_view reason, call_site site = call_site::here()) {
    if (group()) group()->abort({"abort", site}, reason);
  }

  /// Leaves the group now, as the destructor would, once the asynchronous calls have ended. It is
  /// no failure unless another rank then waits for this one. Later collectives are refused.
  void leave() {
    if (group()) group()->leave();
  }

  /// This rank's last 32 calls in any of its groups, oldest first, as errors quote them.
  [[nodiscard]] std::vector<std::string> flight_record() const {
    return group() ? group()->flight_record() : std::vector<std::string>{};
  }

 private:
  friend struct detail::access;

  /// From a `std::unique_ptr` to a group.
  template <class Owner>
    requires requires(Owner owner) { detail::group_handle(owner.release()); }
  explicit communicator(Owner owner) noexcept : internals_(owner.release()) {}

  [[nodiscard]] detail::group* group() const noexcept { return internals_.get(); }

  detail::group_handle internals_;
};

/// A world of one, for statistics over this process alone. It has no state: it never fails, and any
/// number of threads may use it at once.
inline constinit communicator local{communicator::world_of_one{}};

struct barrier_args {
  std::string_view label = {};  ///< Barriers match from any line, if their labels are equal.
};

/// Returns once every rank has entered a barrier. It waits for hosts only, never for a device.
LOCKSTEP_LAZY
void barrier(communicator& comm, const barrier_args& args = {}, call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/communicator/impl.hpp"
#endif
