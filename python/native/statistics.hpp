// Counts and running statistics, which stay with the executor that made them.
#pragma once

#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/preference_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "objects.hpp"

namespace binding {

struct placed_count {
  ls::token_count value;
  std::string place;
};

/// Statistics that threads may share. They lie where the first call that added to them ran.
template <class Stats>
class shared_stats {
 public:
  void add(const context& call, Stats of_call) {
    const std::scoped_lock lock(mutex_);
    if (sums_) return sums_->merge(of_call, call.site());
    sums_.emplace(std::move(of_call));
    place_ = call.place();
  }

  void reset() {
    const std::scoped_lock lock(mutex_);
    if (sums_) sums_->reset();
  }

  /// Empty until a call has added to them.
  [[nodiscard]] std::string place() const {
    const std::scoped_lock lock(mutex_);
    return place_;
  }

  template <class Exec>
  [[nodiscard]] Stats snapshot(const context& call) const {
    Stats copy(call.executor<Exec>(), call.site());
    const std::scoped_lock lock(mutex_);
    if (sums_) copy.merge(*sums_, call.site());
    return copy;
  }

 private:
  mutable std::mutex mutex_;
  std::optional<Stats> sums_;
  std::string place_;
};

using any_stats =
    std::variant<const shared_stats<ls::policy_stats>*, const shared_stats<ls::value_stats>*,
                 const shared_stats<ls::loss_stats>*, const shared_stats<ls::reward_stats>*,
                 const shared_stats<ls::preference_stats>*,
                 const shared_stats<ls::importance_stats>*>;
using any_summary =
    std::variant<ls::policy_summary, ls::value_summary, ls::loss_summary, ls::reward_summary,
                 ls::preference_summary, ls::importance_summary>;

template <class Exec>
placed_count count_tokens(const context& call, group& ranks,
                          const std::vector<const operand*>& masks, const std::string& label) {
  std::vector<ls::any_rows> rows;
  rows.reserve(masks.size());
  for (const operand* mask : masks) rows.push_back(*mask);
  const auto scope = ranks.open_scope();
  return {ls::count_tokens(call.executor<Exec>(), ranks.comm, {.mask = rows, .label = label},
                           call.site()),
          call.place()};
}

template <class Exec>
any_summary reduce_stats(const context& call, group& ranks, const any_stats& stats,
                         const std::string& label) {
  const auto scope = ranks.open_scope();
  const auto reduce = [&](const auto* shared) -> any_summary {
    return ls::reduce_stats(call.executor<Exec>(), ranks.comm,
                            shared->template snapshot<Exec>(call), {.label = label}, call.site());
  };
  return std::visit(reduce, stats);
}

}  // namespace binding
