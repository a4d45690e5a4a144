// Advantage estimators of verl and OpenRLHF, from `group_advantages`. Scores are a few numbers that
// a reward function made, so these work on the host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <map>
#include <vector>

namespace recipes {

namespace ls = lockstep;

/// One for each of this rank's rows.
using scores = std::vector<float>;

/// The rows of one prompt share a number in `groups`, on whichever ranks they are.
struct grouping {
  ls::cpu_executor& exec;
  ls::communicator& comm;
  std::vector<std::int64_t> groups;

  [[nodiscard]] scores advantages(scores values, ls::group_scale scale) const {
    const ls::view<float, ls::axis::batch> rows(values.data(), values.size());
    const ls::view<const std::int64_t, ls::axis::batch> ids(groups.data(), groups.size());
    ls::group_advantages(exec, comm,
                         ls::presets::verl_0_9.group_advantages(
                             {.scores = rows, .groups = ids, .advantages = rows, .scale = scale}));
    return values;
  }
};

/// verl's `gdpo`: each kind of reward is normalised by itself. Spread the result to the tokens, and
/// `whiten` it.
inline scores gdpo(const grouping& by, const std::vector<scores>& rewards, const scores& weights) {
  scores sum(by.groups.size());
  for (std::size_t kind = 0; kind < rewards.size(); ++kind) {
    const scores own = by.advantages(rewards[kind], ls::group_scale::group);
    for (std::size_t row = 0; row < sum.size(); ++row) sum[row] += weights[kind] * own[row];
  }
  return sum;
}

/// verl's `opo`: the baseline is the group's mean, weighted by the responses' lengths.
inline scores opo(const grouping& by, scores values, const scores& lengths) {
  scores products = values;
  for (std::size_t row = 0; row < values.size(); ++row) products[row] *= lengths[row];
  const scores product_excess = by.advantages(products, ls::group_scale::none);
  const scores length_excess = by.advantages(lengths, ls::group_scale::none);
  for (std::size_t row = 0; row < values.size(); ++row) {
    const float mean_length = lengths[row] - length_excess[row];  // 0 for a group of one.
    if (mean_length > 0) values[row] -= (products[row] - product_excess[row]) / mean_length;
  }
  return values;
}

/// verl's `grpo_passk`: only a group's best row gets an advantage, its lead over the second.
/// Each group must lie on one rank; `gather_rows` brings them together.
inline scores pass_at_k(const grouping& by, const scores& values) {
  const scores normalised = by.advantages(values, ls::group_scale::group);
  std::map<std::int64_t, std::vector<std::size_t>> members;
  for (std::size_t row = 0; row < values.size(); ++row) members[by.groups[row]].push_back(row);
  scores leads(values.size());
  for (auto& [group, rows] : members) {
    std::ranges::sort(rows, std::greater(), [&](std::size_t row) { return values[row]; });
    if (rows.size() > 1) leads[rows[0]] = normalised[rows[0]] - normalised[rows[1]];
  }
  return leads;
}

/// OpenRLHF's `flash_reinforce`: the whole batch is one group. Give the result to `kl_rewards` as
/// its scores, and sum with `discounted_returns`.
inline scores flash_reinforce(ls::cpu_executor& exec, ls::communicator& comm, scores values) {
  const ls::view<float, ls::axis::batch> rows(values.data(), values.size());
  ls::group_advantages(
      exec, comm,
      {.scores = rows,
       .group_size = std::max<std::int64_t>(ls::count_rows(comm, values.size()), 1),
       .advantages = rows,
       .scale = ls::group_scale::none});
  return values;
}

}  // namespace recipes
