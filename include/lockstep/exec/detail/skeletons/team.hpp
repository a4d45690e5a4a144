// The threads that work on one row together: one on the CPU, and a block on a GPU. All of them make
// each call but `add`, and all get its result.
//
//   team.rank(), team.size()
//   team.sync()             each then sees what the others wrote
//   team.scan(x)            the `running_sum` of x by rank, in one fixed order
//   team.greatest(x)
//   team.from(rank, x)      that thread's x
//   team.add(word, x)       atomically
//
// `for_each_team(call, engine, count, needs, body)` calls `body(team, i, scratch)` for each i, in
// any order. It is for short rows, so on a GPU its team is a warp. That has `rank`, `size`, `sync`
// and `greatest`, and `team.sum(x)` in one fixed order.
#pragma once

#include <cstdint>

#include "lockstep/core/detail/checked_size.hpp"
#include "lockstep/core/detail/portable.hpp"

namespace lockstep::detail {

struct running_sum {
  double before;
  double total;
};

/// What one item of `for_each_team` takes.
struct team_needs {
  double nanoseconds;  ///< On the CPU.
  std::int64_t scratch_bytes = 0;
};

struct single_thread {
  static LOCKSTEP_FORMULA int rank() noexcept { return 0; }
  static LOCKSTEP_FORMULA int size() noexcept { return 1; }
  static LOCKSTEP_FORMULA void sync() noexcept {}
  static LOCKSTEP_FORMULA running_sum scan(double own) noexcept { return {0, own}; }
  static LOCKSTEP_FORMULA double sum(double own) noexcept { return own; }
  static LOCKSTEP_FORMULA std::uint32_t greatest(std::uint32_t own) noexcept { return own; }
  template <class T>
  static LOCKSTEP_FORMULA T from(int /*rank*/, const T& own) noexcept {
    return own;
  }
  template <class T>
  static LOCKSTEP_FORMULA void add(T& word, T addend) noexcept {
    word += addend;
  }
};

/// Calls `body(i)` for each i below `count`, on one thread each, and then syncs.
template <class Team, class Body>
LOCKSTEP_FORMULA void share_out(const Team& team, std::int64_t count, const Body& body) noexcept {
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (std::int64_t at = team.rank(); at < count; at += team.size()) body(at);
  team.sync();
}

/// A sum to reach: `amount`, plus `share` of the total.
struct sum_target {
  double amount = 0;
  double share = 0;
};

struct crossing {
  std::int64_t index = -1;  ///< Negative if no amount is positive.
  double amount = 0;
  double left = 0;  ///< The target, less the amounts before this one.
  double total = 0;
};

/// Finds the item at which the running sum of `amount_of(i)` reaches a target. It is always one
/// whose amount is positive: the last of those if the target is too high, and the first if too low.
template <class Team, class Amount>
LOCKSTEP_FORMULA crossing find_crossing(const Team& team, std::int64_t count, sum_target target,
                                        const Amount& amount_of) noexcept {
  // An odd length keeps a warp's lanes on different banks of shared memory.
  const std::int64_t each = ceil_div(count, team.size()) | 1;
  const std::int64_t begin = team.rank() * each;
  const std::int64_t end = lesser(begin + each, count);
  double own = 0;
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (std::int64_t at = begin; at < end; ++at) own += amount_of(at);
  running_sum sum = team.scan(own);
  const double wanted = target.amount + target.share * sum.total;
  const auto is_short = [&] { return sum.before < wanted || sum.before == 0; };
  const auto owner = static_cast<int>(
      team.greatest(own > 0 && is_short() ? static_cast<std::uint32_t>(team.rank()) : 0));
  crossing found{-1, 0, wanted, sum.total};
  for (std::int64_t at = begin; team.rank() == owner && at < end && is_short(); ++at) {
    const double amount = amount_of(at);
    if (amount > 0) found = {at, amount, wanted - sum.before, sum.total};
    sum.before += amount;
  }
  return team.from(owner, found);
}

}  // namespace lockstep::detail
