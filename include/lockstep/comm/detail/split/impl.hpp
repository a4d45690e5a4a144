// The definition of comm/split.hpp: the ranks exchange their colors and keys, and the transport
// makes each subgroup.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/comm/split.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
communicator split(communicator& comm, const split_args& args, call_site site) {
  using namespace detail;
  return run_collective({"split", site}, comm, [&](const collective_call& coll) {
    checked_group* const parent = as_checked(coll.group());
    if (parent == nullptr) return communicator(communicator::world_of_one{});
    if (!parent->backend().split) {
      coll.call().refuse("comm", "on a transport without subgroups",
                         "connect each group by itself");
    }
    coll.begin(call_terms{.label = args.label,
                          .place = place_rule::any_line,
                          .remark = args.compare_parent_scopes ? "compare_parent_scopes" : ""});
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
    return access::make<communicator>(std::make_unique<checked_group>(
        parent->backend().split(coll, part), *parent, part,
        args.name.empty() ? rank_list(sorted_ranks(part.job_members))
                          : text("group \"", shortened(args.name, 28), "\""),
        args.compare_parent_scopes));
  });
}

}  // namespace lockstep
