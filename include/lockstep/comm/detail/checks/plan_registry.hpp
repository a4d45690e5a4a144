// Numbers a group's unnamed plans of one layout, and finds ranks that use different ones in a call.
//
// Plans are numbered in the order of their making. A rank that rebuilds one gives it a new number,
// so numbers are compared only between ranks that had made and destroyed plans in the same order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/call_terms.hpp"
#include "lockstep/comm/detail/checks/rank_lines.hpp"
#include "lockstep/core/detail/digest.hpp"
#include "lockstep/core/detail/fork_guard.hpp"

namespace lockstep::detail {

/// Any thread may use it. Its plans keep it alive.
LOCKSTEP_LAZY
class basic_plan_registry {
 public:
  /// Both numbers are digests. The plan stays in `registry` while the result or a copy lives. Plans
  /// over the same tensors are one plan, so that replacing it changes nothing.
  static std::function<plan_order()> add(const std::shared_ptr<basic_plan_registry>& registry,
                                         std::int64_t layout, std::int64_t addresses) {
    std::shared_ptr<entry> plan;  // Before the lock, which its destructor takes.
    const std::scoped_lock lock(registry->mutex_);
    layout_state& state = registry->layouts_[layout];
    std::weak_ptr<entry>& live = state.live[addresses];
    plan = live.lock();
    if (!plan) live = plan = std::make_shared<entry>(registry, layout, addresses, ++state.made);
    return [plan] { return plan->order(); };
  }

 private:
  class entry {
   public:
    entry(std::shared_ptr<basic_plan_registry> registry, std::int64_t layout,
          std::int64_t addresses, std::uint32_t number) noexcept
        : registry_(std::move(registry)), layout_(layout), addresses_(addresses), number_(number) {}
    entry(const entry&) = delete;
    entry& operator=(const entry&) = delete;

    ~entry() {
      if (registry_->process_.is_inherited()) return;  // A fork can copy a mutex that is held.
      const std::scoped_lock lock(registry_->mutex_);
      layout_state& state = registry_->layouts_[layout_];
      if (!history_ && number_ == state.made) {
        --state.made;  // It was never used, and no other plan has come since: it leaves no trace.
      } else {
        state.history.add(number_).add(state.made);
      }
      if (state.live[addresses_].expired()) state.live.erase(addresses_);
      // A layout that never had a second plan has no order to remember.
      if (state.made <= 1 && state.live.empty()) registry_->layouts_.erase(layout_);
    }

    /// The history is that of the first use. By then a plan's predecessor is gone, and what happens
    /// to other plans later does not concern this one.
    plan_order order() {
      const std::scoped_lock lock(registry_->mutex_);
      if (!history_)
        history_ = static_cast<std::uint32_t>(registry_->layouts_[layout_].history.value());
      return {number_, *history_};
    }

   private:
    std::shared_ptr<basic_plan_registry> registry_;
    std::int64_t layout_;
    std::int64_t addresses_;
    std::uint32_t number_;
    std::optional<std::uint32_t> history_;
  };

  struct layout_state {
    std::uint32_t made = 0;
    digest history;
    std::map<std::int64_t, std::weak_ptr<entry>> live;  ///< By their addresses.
  };

  fork_guard process_;
  std::mutex mutex_;
  std::map<std::int64_t, layout_state> layouts_;
};
using plan_registry = basic_plan_registry<>;

/// The history under which two ranks use different plans, if there is one.
LOCKSTEP_LAZY
std::optional<std::uint32_t> find_different_plans(std::span<const plan_order> orders) noexcept {
  for (std::size_t rank = 0; rank < orders.size(); ++rank) {
    const auto [number, history] = orders[rank];
    for (std::size_t earlier = rank; number != 0 && earlier-- > 0;) {
      if (orders[earlier].number == 0 || orders[earlier].history != history) continue;
      if (orders[earlier].number != number) return history;
      break;
    }
  }
  return std::nullopt;
}

/// A line for each plan of that history, with the `members` that use it.
LOCKSTEP_LAZY_COLD std::string describe_plans(std::span<const plan_order> orders,
                                              std::uint32_t history,
                                              const std::vector<int>& members) {
  std::vector<int> ranks;
  std::vector<std::string> plans;
  for (std::size_t rank = 0; rank < orders.size(); ++rank) {
    if (orders[rank].number == 0 || orders[rank].history != history) continue;
    ranks.push_back(members[rank]);
    plans.push_back(text("plan ", orders[rank].number, " of that layout"));
  }
  return lines_by_rank(ranks, plans);
}

}  // namespace lockstep::detail
