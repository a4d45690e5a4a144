// What is wrong with a job, judged from every rank's `rank_info`.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "rank_info.hpp"

using findings = std::vector<std::string>;

/// Each rank's host. A further machine or container of the same name gets a number, as in "a#2".
inline std::vector<std::string> distinct_hosts(const std::vector<rank_info>& ranks) {
  std::map<std::string, std::map<std::string, std::size_t>> numbers;
  std::vector<std::string> hosts;
  for (const rank_info& each : ranks) {
    auto& known = numbers[each.host.get()];
    const std::size_t number = known.emplace(each.container.get(), known.size() + 1).first->second;
    hosts.push_back(each.host.get() + (number == 1 ? "" : "#" + std::to_string(number)));
  }
  return hosts;
}

inline void check_gpus(const std::vector<rank_info>& ranks, findings& found) {
  const std::vector<std::string> hosts = distinct_hosts(ranks);
  std::vector<ls::gpu_claim> claims;
  std::vector<std::size_t> with;
  std::vector<std::size_t> without;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const rank_info& each = ranks[rank];
    // Each container numbers its GPUs from 0, but a UUID means the same everywhere.
    const bool is_uuid = each.gpu.get().find('-') != std::string::npos;
    claims.push_back(
        {is_uuid ? each.host.get() : hosts[rank], each.gpu_is_certain ? each.gpu.get() : ""});
    if (!each.gpu_fault.get().empty()) {
      found.push_back(each.host.get() + ": " + each.gpu_fault.get());
    } else {
      (each.gpu.get().empty() ? without : with).push_back(rank);
    }
  }
  if (!with.empty() && !without.empty()) {
    found.push_back("rank " + std::to_string(with[0]) + " has a GPU but rank " +
                    std::to_string(without[0]) + " has none; check CUDA_VISIBLE_DEVICES and the " +
                    "driver on " + ranks[without[0]].host.get());
  }
  try {
    ls::require_own_gpus(claims);
  } catch (const ls::launch_error& fault) {
    found.emplace_back(fault.what());
  }
}

/// lockstep's own shared memory is not in /dev/shm, but NCCL's is.
inline void check_shared_memory(const std::vector<rank_info>& ranks, findings& found) {
  constexpr std::int64_t least_mib = 512;
  std::set<std::string> named;
  for (const rank_info& each : ranks) {
    if (each.gpu.get().empty() || each.local_size == 1 || each.shared_memory_mib >= least_mib)
      continue;
    if (!named.insert(each.host.get()).second) continue;
    found.push_back(
        "/dev/shm on " + each.host.get() + " has " + std::to_string(each.shared_memory_mib) +
        " MiB free, which may be too little for NCCL; under Docker, pass --shm-size=1g");
  }
}

/// A host has many names, so this compares only which ranks are together.
inline void check_placement(const std::vector<rank_info>& ranks, const ls::host_pool& pool,
                            findings& found) {
  try {
    const auto places = ls::place_ranks(pool, {.ranks = static_cast<int>(ranks.size())});
    const std::vector<std::string> hosts = distinct_hosts(ranks);
    std::map<std::string, std::size_t> first_listed;
    std::map<std::string, std::size_t> first_running;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::string& host = hosts[rank];
      const std::size_t listed = first_listed.emplace(places[rank].host, rank).first->second;
      if (listed == first_running.emplace(host, rank).first->second) continue;
      found.push_back("the hostfile puts rank " + std::to_string(rank) + " on " +
                      places[rank].host + ", but it runs on " + host +
                      ", with other ranks than it should; check " +
                      "that the launcher was given this hostfile");
      return;
    }
  } catch (const ls::argument_error& fault) {
    found.push_back(std::string("the job does not fit the hostfile: ") + fault.what());
  }
}
