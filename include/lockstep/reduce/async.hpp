// Reductions that go on while the caller computes, as during a backward pass.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/core/detail/event_count.hpp"
#include "lockstep/reduce/coalesced.hpp"
#include "lockstep/reduce/collectives.hpp"
#include "lockstep/reduce/detail/coalesced/impl.hpp"
#include "lockstep/reduce/detail/collectives/impl.hpp"

namespace lockstep {
namespace detail {

struct call_outcome {
  queue_ticket ticket;
  std::weak_ptr<job_state> member;
  std::exception_ptr thrown;
  event_count ended;  // 0 or 1. It publishes the call's work.
};

}  // namespace detail

/// A call that may still be running. Until it is done, its operands must stay alive and untouched.
/// The destructor waits; an error that nobody has waited for stays on the communicator,
/// for its next call or the `run` function to throw.
class pending {
 public:
  /// Done already.
  pending() = default;
  pending(pending&&) noexcept = default;
  pending& operator=(pending other) noexcept {
    std::swap(outcome_, other.outcome_);
    return *this;
  }
  ~pending() { finish(); }

  [[nodiscard]] bool is_done() const noexcept { return !outcome_ || outcome_->ended.load() != 0; }

  /// Returns or throws as the blocking call would have, within the same deadline.
  void wait() const {
    finish();
    if (!outcome_ || !outcome_->thrown) return;
    if (const auto member = outcome_->member.lock()) member->note_awaited_failure();
    std::rethrow_exception(outcome_->thrown);
  }

 private:
  friend struct detail::access;

  explicit pending(std::shared_ptr<detail::call_outcome> outcome) noexcept
      : outcome_(std::move(outcome)) {}

  void finish() const noexcept {
    if (is_done()) return;
    outcome_->ticket.begin_waiting();
    outcome_->ended.wait_past(0);
  }

  std::shared_ptr<detail::call_outcome> outcome_;
};

namespace detail::inline LOCKSTEP_BUILD {

/// The worker's own, since the caller's goes on working. It lasts as long as that thread.
inline cpu_engine& worker_engine(simd_level level) {
  thread_local std::optional<cpu_engine> engine;
  if (!engine || engine->level() != level) engine.emplace(level, 1);
  return *engine;
}

/// Has `body(coll, engine, args)` run in its turn. It must own whatever it refers to.
template <class Exec, class Args, class Body>
pending start_collective(const call_info& call, Exec& exec, communicator& comm, const Args& args,
                         Body body) {
  auto outcome = std::make_shared<call_outcome>();
  const auto record = [outcome](const auto& run) noexcept {
    try {
      run();
    } catch (...) {
      outcome->thrown = std::current_exception();
      if (const auto member = outcome->member.lock()) member->note_unheard_failure();
    }
    outcome->ended.advance();
  };
  checked_group* const joined = as_checked(group_of(call, comm));
  if (joined != nullptr) outcome->member = joined->shared_job();
  if constexpr (std::is_same_v<space_of<Exec>, host>) {
    if (joined != nullptr && joined->backend().allows_worker && joined->start_worker()) {
      outcome->ticket = joined->enqueue(
          [=, level = engine_of(exec).level(), scope = joined->scope(),
           file = std::string(call.site.file_name()), label = std::string(args.label)] {
            Args kept = args;
            kept.label = label;
            record([&] {
              const collective_call coll({call.operation, {file.c_str(), call.site.line}}, joined,
                                         &scope);
              try {
                joined->require_healthy(coll.call());
                body(coll, worker_engine(level), kept);
              } catch (...) {
                coll.fail_and_rethrow();
              }
            });
          });
      return access::make<pending>(std::move(outcome));
    }
  }
  record([&] {
    run_collective(call, comm,
                   [&](const collective_call& coll) { body(coll, engine_of(exec), args); });
  });
  return access::make<pending>(std::move(outcome));
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// Starts an `all_reduce` on the communicator's own thread, and returns. Calls run in the order of
/// their issue, and a blocking call on the same communicator waits for them. Any error, a refused
/// argument too, comes from `wait`. On a device, the work is queued on the executor's stream
/// instead.
template <executor Exec>
[[nodiscard]] pending all_reduce_async(Exec& exec, communicator& comm,
                                       const any_output<detail::space_of<Exec>>& values,
                                       const all_reduce_args& args = {},
                                       call_site site = call_site::here()) {
  using namespace detail;
  return start_collective({"all_reduce_async", site}, exec, comm, args,
                          [values](const collective_call& coll, auto& engine, const auto& kept) {
                            all_reduce_view(coll, engine, values, kept);
                          });
}

/// The same for `all_reduce_coalesced`. The list is copied.
template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec& exec, communicator& comm,
                                                 const tensor_list& tensors,
                                                 const all_reduce_coalesced_args& args = {},
                                                 call_site site = call_site::here()) {
  using namespace detail;
  return start_collective({"all_reduce_coalesced_async", site}, exec, comm, args,
                          [list = std::vector<any_view>(tensors.begin(), tensors.end())](
                              const collective_call& coll, auto& engine, const auto& kept) {
                            all_reduce_list(coll, engine,
                                            plan_for<Exec>(coll, list, use::write, kept), kept);
                          });
}

/// The plan must outlive the call.
template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec& exec, communicator& comm,
                                                 const coalesced_plan& plan,
                                                 const all_reduce_coalesced_args& args = {},
                                                 call_site site = call_site::here()) {
  using namespace detail;
  return start_collective({"all_reduce_coalesced_async", site}, exec, comm, args,
                          [&plan](const collective_call& coll, auto& engine, const auto& kept) {
                            all_reduce_list(coll, engine, access::internals(plan), kept);
                          });
}

template <executor Exec>
[[nodiscard]] pending all_reduce_coalesced_async(Exec&, communicator&, const coalesced_plan&&,
                                                 const all_reduce_coalesced_args& = {},
                                                 call_site = {}) = delete;

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
