// Filters a pool of hosts, and assigns ranks to its slots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/launch/detail/parsing.hpp"
#include "lockstep/launch/hosts.hpp"

namespace lockstep {
namespace detail {

/// For each host that the filter names, which of its slots it names.
LOCKSTEP_LAZY
std::map<std::string, std::vector<int>> parse_host_filter(const call_info& call,
                                                          const host_pool& pool,
                                                          const char* argument,
                                                          std::string_view filter) {
  const auto refuse = [&](std::string_view fault) {
    call.refuse(argument, quoted(filter), text(fault, "; write it like a@b:0,2"));
  };
  if (filter.size() > longest_text) refuse(text("the limit is ", longest_text, " bytes"));
  std::map<std::string, std::vector<int>> offered;
  for (const host_slots& host : pool.hosts) {
    std::vector<int>& slots = offered[host.name];
    slots.insert(slots.end(), host.slots.begin(), host.slots.end());
  }
  std::map<std::string, std::vector<int>> named;
  std::string_view rest = filter;
  do {
    std::string_view entry = take_until(rest, "@");
    const std::string name = lower_case(trimmed(take_until(entry, ":")));
    const auto host = offered.find(name);
    if (host == offered.end()) refuse(text("the pool has no host ", quoted(name)));
    if (entry.empty()) named[name] = host->second;
    while (skip(entry, ":") || skip(entry, ",")) {
      const std::string_view word = trimmed(take_until(entry, ","));
      const auto slot = parse_number(word, 0, INT32_MAX);
      if (!slot || std::count(host->second.begin(), host->second.end(), *slot) == 0) {
        refuse(text(name, " has no slot ", quoted(word)));
      }
      named[name].push_back(*slot);
    }
  } while (skip(rest, "@"));
  return named;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
host_pool select_hosts(const host_pool& pool, const select_hosts_args& args, call_site site) {
  const detail::call_info call{"select_hosts", site};
  const bool including = !args.include.empty();
  if (!including && args.exclude.empty()) return pool;
  if (including && !args.exclude.empty()) {
    call.refuse("exclude", detail::quoted(args.exclude), "give include or exclude, not both");
  }
  auto named = detail::parse_host_filter(call, pool, including ? "include" : "exclude",
                                         including ? args.include : args.exclude);
  host_pool left = pool;
  for (host_slots& host : left.hosts) {
    const std::vector<int>& slots = named[host.name];
    std::erase_if(host.slots, [&](int slot) {
      return (std::find(slots.begin(), slots.end(), slot) != slots.end()) != including;
    });
  }
  std::erase_if(left.hosts, [](const host_slots& host) { return host.slots.empty(); });
  if (left.hosts.empty()) call.refuse("exclude", detail::quoted(args.exclude), "leave a slot");
  return left;
}

LOCKSTEP_LAZY_DEFINITION
std::vector<rank_place> place_ranks(const host_pool& pool, const place_ranks_args& args,
                                    call_site site) {
  const detail::call_info call{"place_ranks", site};
  std::int64_t slots = 0;
  for (const host_slots& host : pool.hosts) slots += std::ssize(host.slots);
  if (slots == 0) call.refuse("pool", "without slots", "give a host at least one");
  const std::int64_t ranks = args.ranks ? *args.ranks : slots;
  const std::int64_t most = pool.dialect == hostfile_dialect::mpich
                                ? detail::most_ranks
                                : std::min<std::int64_t>(slots, detail::most_ranks);
  if (ranks < 1 || ranks > most) {
    call.refuse("ranks", detail::text(ranks),
                detail::text("the pool has ", slots, " slots, so give 1 to ", most));
  }
  std::map<std::string_view, int> node_ranks;
  std::vector<std::vector<int>> slots_in_use;  // By node.
  std::vector<rank_place> places;
  for (std::size_t line = 0; std::ssize(places) < ranks; line = (line + 1) % pool.hosts.size()) {
    const host_slots& host = pool.hosts[line];
    for (const int slot : host.slots) {
      if (std::ssize(places) == ranks) break;
      const int node = node_ranks.emplace(host.name, node_ranks.size()).first->second;
      slots_in_use.resize(node_ranks.size());
      std::vector<int>& here = slots_in_use[static_cast<std::size_t>(node)];
      places.push_back({host.name, node, static_cast<int>(here.size()), 0, slot});
      here.push_back(slot);
    }
  }
  int rank = 0;
  for (rank_place& place : places) {
    const std::vector<int>& here = slots_in_use[static_cast<std::size_t>(place.node_rank)];
    place.local_size = static_cast<int>(here.size());
    if (pool.dialect == hostfile_dialect::deepspeed) place.local_rank = rank % place.local_size;
    place.slot = here[static_cast<std::size_t>(place.local_rank)];
    ++rank;
  }
  return places;
}

}  // namespace lockstep
