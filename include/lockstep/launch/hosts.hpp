// A pool of hosts with their GPU slots, and the host and slot that a launcher gives each rank.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// Whose hostfile syntax applies. `any` takes a file that means the same to every launcher that
/// accepts it.
enum class hostfile_dialect { any, deepspeed, open_mpi, mpich };

/// One host of a pool.
struct host_slots {
  std::string name;        ///< In lower case.
  std::vector<int> slots;  ///< One for each rank: the GPU's index on that host.
  bool operator==(const host_slots&) const = default;
};

/// The hosts of a job, as from `read_hostfile`.
struct host_pool {
  std::vector<host_slots> hosts = {};  ///< In rank order. Only MPICH may name a host again.
  hostfile_dialect dialect = hostfile_dialect::any;
  bool operator==(const host_pool&) const = default;
};

/// DeepSpeed's filters, such as "a@b:0,2". Give at most one.
struct select_hosts_args {
  std::string_view include = {};  ///< The hosts and slots to keep.
  std::string_view exclude = {};  ///< The hosts and slots to leave out.
};

/// The hosts and slots that a filter leaves, in the pool's order. A host without slots stands for
/// all of them. Throws `argument_error` for a host or slot that the pool lacks, or if none is left.
LOCKSTEP_LAZY
[[nodiscard]] host_pool select_hosts(const host_pool& pool, const select_hosts_args& args,
                                     call_site site = call_site::here());

struct place_ranks_args {
  std::optional<int> ranks = {};  ///< By default, one for each slot.
};

/// Where `place_ranks` puts one rank.
struct rank_place {
  std::string host;
  int node_rank = 0;
  int local_rank = 0;
  int local_size = 0;
  int slot = 0;  ///< The GPU's index on that host.
  bool operator==(const rank_place&) const = default;
};

/// Each rank's place, by rank. Ranks fill one host's slots and then the next host's.
///
/// With more ranks than slots, MPICH starts again from the top, so that ranks share a slot; other
/// dialects throw `argument_error`. DeepSpeed's local rank is the rank modulo the host's number of
/// ranks, and picks the slot.
LOCKSTEP_LAZY
[[nodiscard]] std::vector<rank_place> place_ranks(const host_pool& pool,
                                                  const place_ranks_args& args = {},
                                                  call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/hosts/impl.hpp"
#endif
