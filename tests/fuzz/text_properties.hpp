// What must hold of the text parsers for any input. libFuzzer and the seeded tests both call these.
// Each returns whether the input was accepted, and throws `std::logic_error` if a property fails.
#pragma once

#include <lockstep/launch/deepspeed_world.hpp>
#include <lockstep/launch/detail/deepspeed_world/impl.hpp>
#include <lockstep/launch/detail/devices/impl.hpp>
#include <lockstep/launch/devices.hpp>
#include <lockstep/launch/hostfile.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "property.hpp"
#include "scoped_environment.hpp"

namespace properties {

/// Every slot gets one rank, and so no two ranks share a GPU.
inline void check_pool(const ls::host_pool& pool) {
  std::vector<ls::gpu_claim> claims;
  for (const ls::rank_place& place : ls::place_ranks(pool)) {
    PROPERTY(place.local_rank >= 0 && place.local_rank < place.local_size);
    PROPERTY(place.local_size <= 1024 && ls::detail::is_host_name(place.host));
    claims.push_back({place.host, ls::detail::text(place.slot)});
  }
  PROPERTY(!claims.empty() && claims.size() <= 65536 && !ls::detail::find_shared_gpu(claims));
}

/// A hostfile, and after a | a filter.
inline bool hostfile(std::string_view input) {
  const std::string file(ls::detail::take_until(input, "|"));
  ls::detail::skip(input, "|");
  bool any = false;
  for (const auto dialect : {ls::hostfile_dialect::any, ls::hostfile_dialect::deepspeed,
                             ls::hostfile_dialect::open_mpi, ls::hostfile_dialect::mpich}) {
    ls::host_pool pool;
    if (!accepts([&] { pool = ls::parse_hostfile(file, {.dialect = dialect}); })) continue;
    any = true;
    check_pool(pool);
    std::string windows = "\xef\xbb\xbf# saved again\r\n";
    for (const char character : ls::detail::plain_text(file)) {
      windows += character == '\n' ? "\t\r\n\r\n" : std::string(1, character);
    }
    PROPERTY(ls::parse_hostfile(windows + "\r\n", {.dialect = dialect}) == pool);
    std::size_t kept = 0;
    std::size_t left = 0;
    if (!input.empty() && accepts([&] {
          kept = ls::place_ranks(ls::select_hosts(pool, {.include = input})).size();
        })) {
      accepts([&] { left = ls::place_ranks(ls::select_hosts(pool, {.exclude = input})).size(); });
      PROPERTY(kept + left == ls::place_ranks(pool).size());
    }
  }
  return any;
}

/// The input as base64, and as the JSON inside it, which few mutations of base64 would reach.
inline bool world_info(std::string_view input) {
  ls::host_pool pool;
  const bool accepted = accepts([&] { pool = ls::decode_world_info(input); }) || accepts([&] {
                          pool = ls::detail::world_info_parser({"fuzz", {}}, input).parse();
                        });
  if (accepted) check_pool(pool);
  return accepted;
}

/// The launchers' variables, with Slurm's lists and CUDA_VISIBLE_DEVICES.
inline bool environment(std::string_view input) {
  const scoped_environment variables(input);
  ls::world_description world;
  if (!accepts([&] { world = ls::describe_world(); })) return false;
  const int here = world.local_size.value_or(world.size);
  PROPERTY(world.rank >= 0 && world.rank < world.size && world.size <= 65536);
  PROPERTY(here <= world.size && world.local_rank.value_or(0) < std::max(here, 1024));
  PROPERTY(world.master_address.empty() || ls::detail::is_host_name(world.master_address));
  ls::gpu_choice gpu;
  if (accepts([&] { gpu = ls::choose_gpu(world); })) {
    PROPERTY(!gpu.id.empty() && (gpu.ordinal == 0 || gpu.ordinal == world.local_rank));
  }
  return true;
}

inline std::vector<std::string> hostfile_seeds() {
  return {"# pool\na slots=2\n\nb slots = 4 max_slots=8 # spare\n|a@b:0,2",
          "a:2 binding=core\r\n[::1]:1\r\nb\r\na : 3|b", "me@a\na\nb cpu=3 port=22\nc max-slots=2"};
}

inline std::vector<std::string> world_info_seeds() {
  return {"eyJub2RlMSI6IFszLCA1XSwgIm5vZGUyIjogWzAsIDFdfQ==", R"({"a": [3, 5], "b": [], "c":[0]})"};
}

inline std::vector<std::string> environment_seeds() {
  return {
      "RANK=5\nWORLD_SIZE=8\nLOCAL_RANK=1\nLOCAL_WORLD_SIZE=4\nGROUP_RANK=1\nMASTER_ADDR=[::1]\n"
      "MASTER_PORT=1\nTORCHELASTIC_RUN_ID=x\nCUDA_VISIBLE_DEVICES=3,GPU-ab,MIG-GPU-c/1/0,-1",
      "SLURM_PROCID=6\nSLURM_STEP_NUM_TASKS=9\nSLURM_LOCALID=0\nSLURM_NODEID=3\nWORLD_SIZE=9\n"
      "SLURM_STEP_TASKS_PER_NODE=2(x4),1\nSLURM_STEP_NODELIST=head,r[1-2]n[08,10]",
      "OMPI_COMM_WORLD_RANK=1\nOMPI_COMM_WORLD_SIZE=2\nPMI_RANK=0\nPMI_SIZE=3\nMPI_LOCALRANKID=0\n"
      "LOCKSTEP_LAUNCHER=mpich"};
}

}  // namespace properties
