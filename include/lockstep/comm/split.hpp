#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/checked_group.hpp"

namespace lockstep {

struct split_args {
  integer color;                ///< Ranks with the same number form a group.
  integer key = 0;              ///< Orders a group's ranks. Those with equal keys keep their order.
  std::string_view name = {};   ///< For errors, such as "tensor". By default they list its ranks.
  std::string_view label = {};  ///< Splits match from any line, if their labels are equal.
};

/// Divides a group, and returns this rank's part. Every rank of `comm` calls it.
///
/// The parts belong to the same job: they have its options, a failure in one fails all, and errors
/// name ranks as the job numbers them. Ranks that wait for each other in different groups get a
/// `collective_mismatch`, unless one of them makes calls from several threads.
LOCKSTEP_LAZY
[[nodiscard]] communicator split(communicator& comm, const split_args& args,
                                 call_site site = call_site::here()) {
  using namespace detail;
  return run_collective({"split", site}, comm, [&](const collective_call& coll) {
    checked_group* const parent = as_checked(coll.group());
    if (parent == nullptr) return communicator(communicator::world_of_one{});
    if (!parent->backend().split) {
      coll.call().refuse("comm", "on a transport without subgroups",
                         "connect each group by itself");
    }
    coll.begin(call_terms{.label = args.label, .place = place_rule::any_line});
    struct choice {
      std::int64_t color, key;
    };
    const std::vector<choice> choices = coll.share(choice{args.color, args.key});
    const call_position position = parent->state().mine.position;
    subgroup part = {
        {}, {}, 0, digest().add(position.channel).add(position.sequence).add(args.color).value()};
    for (int rank = 0; rank < coll.size(); ++rank) {
      if (choices[to_size(rank)].color == args.color) part.members.push_back(rank);
    }
    std::sort(part.members.begin(), part.members.end(), [&](int a, int b) {
      return std::pair(choices[to_size(a)].key, a) < std::pair(choices[to_size(b)].key, b);
    });
    for (const int member : part.members) {
      if (member == coll.rank()) part.rank = static_cast<int>(part.job_members.size());
      part.job_members.push_back(parent->members()[to_size(member)]);
    }
    std::vector<int> ascending = part.job_members;
    std::sort(ascending.begin(), ascending.end());
    return access::make<communicator>(std::make_unique<checked_group>(
        parent->backend().split(coll, part), *parent, part,
        args.name.empty() ? rank_list(ascending) : text("group \"", args.name, "\"")));
  });
}

}  // namespace lockstep
