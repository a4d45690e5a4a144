// Parses CUDA_VISIBLE_DEVICES, and compares the GPUs that ranks have chosen.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/launch/detail/launcher/impl.hpp"
#include "lockstep/launch/devices.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
bool is_gpu_uuid(std::string_view id) noexcept {
  return id.size() > 4 && (id.starts_with("GPU-") || id.starts_with("MIG-"));
}

/// A UUID may be cut to any prefix. MIG's older form ends in instance numbers, which may not.
LOCKSTEP_LAZY
bool same_gpu(std::string_view first, std::string_view second) {
  if (!is_gpu_uuid(first) || !is_gpu_uuid(second) || contains(first, '/')) return first == second;
  const std::size_t shared = std::min(first.size(), second.size());
  return lower_case(first.substr(0, shared)) == lower_case(second.substr(0, shared));
}

/// CUDA ends the list silently at any entry that it cannot read. Here only a negative number and
/// Slurm's word for none do so, since those are meant.
LOCKSTEP_LAZY
std::vector<std::string> parse_visible_devices(const call_info& call, std::string_view list) {
  const auto refuse = [&](std::string_view fault) {
    call.refuse_launch("CUDA_VISIBLE_DEVICES",
                       text("CUDA_VISIBLE_DEVICES is ", quoted(list), ": ", fault,
                            "; list each GPU once, like 0,2 or GPU-<uuid>"));
  };
  std::vector<std::string> ids;
  for (std::string_view rest = trimmed(list); !rest.empty(); skip(rest, ",")) {
    const std::string_view entry = trimmed(take_until(rest, ","));
    const auto index = parse_number(entry, INT32_MIN, INT32_MAX);
    if ((index && *index < 0) || entry == "NoDevFiles") break;
    if (!index && (!is_gpu_uuid(entry) || contains(entry, ' '))) {
      refuse(text(quoted(entry), " is neither an index nor a UUID"));
    }
    std::string id = index ? text(*index) : std::string(entry);
    for (const std::string& earlier : ids) {
      if (same_gpu(earlier, id)) refuse(text(quoted(entry), " comes twice"));
    }
    if (std::ssize(ids) == most_local_ranks) refuse(text("the limit is ", most_local_ranks));
    ids.push_back(std::move(id));
  }
  return ids;
}

/// Two ranks that claim one GPU, the lower first, if there are any. `claims` is by rank.
LOCKSTEP_LAZY
[[nodiscard]] std::optional<std::pair<int, int>> find_shared_gpu(
    const std::vector<gpu_claim>& claims) {
  // In this order, a shortened UUID comes just before one that it stands for.
  std::vector<std::pair<std::string, std::size_t>> order;
  for (std::size_t rank = 0; rank < claims.size(); ++rank) {
    if (claims[rank].gpu.empty()) continue;
    order.emplace_back(lower_case(claims[rank].host + ' ' + claims[rank].gpu), rank);
  }
  std::sort(order.begin(), order.end());
  for (std::size_t i = 1; i < order.size(); ++i) {
    const auto [low, high] = std::minmax(order[i - 1].second, order[i].second);
    if (lower_case(claims[low].host) == lower_case(claims[high].host) &&
        same_gpu(claims[low].gpu, claims[high].gpu)) {
      return std::pair{static_cast<int>(low), static_cast<int>(high)};
    }
  }
  return std::nullopt;
}

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
gpu_choice choose_gpu(const world_description& world, const choose_gpu_args& args, call_site site) {
  const detail::call_info call{"choose_gpu", site};
  constexpr const char* name = "CUDA_VISIBLE_DEVICES";
  const char* const list = std::getenv(name);  // Empty means none, and unset means all.
  const auto ids = detail::parse_visible_devices(call, list == nullptr ? "" : list);
  const int count = std::min(args.device_count.value_or(INT32_MAX),
                             list == nullptr ? INT32_MAX : static_cast<int>(ids.size()));
  if (count > 1 && !world.local_rank && world.size > 1) {
    const char* const missing = detail::variables_of(world.launcher).local_rank;
    call.refuse_launch(missing,
                       detail::text(missing, " is not set, so rank ", world.rank,
                                    " cannot choose a GPU; set it, or list one in ", name));
  }
  const bool are_own = world.launcher == launcher_kind::slurm &&
                       detail::has_own_gpus(world.local_size.value_or(world.size), std::ssize(ids));
  const int ordinal = count == 1 || are_own ? 0 : world.local_rank.value_or(0);
  if (ordinal < 0 || ordinal >= count) {
    call.refuse_launch(
        name,
        detail::text("rank ", world.rank, " has local rank ", ordinal, " but sees ", count,
                     " GPUs (", name, " is ", list == nullptr ? "unset" : detail::quoted(list),
                     "); start fewer ranks on this machine, or show it more GPUs"));
  }
  return {ordinal,
          list == nullptr ? detail::text(ordinal) : ids[static_cast<std::size_t>(ordinal)]};
}

LOCKSTEP_LAZY_DEFINITION
void require_own_gpus(const std::vector<gpu_claim>& claims, call_site site) {
  const auto shared = detail::find_shared_gpu(claims);
  if (!shared) return;
  const gpu_claim& claim = claims[static_cast<std::size_t>(shared->first)];
  detail::call_info{"require_own_gpus", site}.refuse_launch(
      "CUDA_VISIBLE_DEVICES",
      detail::text("ranks ", shared->first, " and ", shared->second, " both use GPU ", claim.gpu,
                   " of ", claim.host, "; NCCL needs one for each rank, so start fewer ranks ",
                   "there, or list more in CUDA_VISIBLE_DEVICES"));
}

}  // namespace lockstep
