// The definitions of nccl.cuh: they choose the GPU, and give a communicator an NCCL data plane.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "lockstep/comm/detail/bootstrap/tcp_socket.hpp"
#include "lockstep/comm/detail/connect/impl.hpp"
#include "lockstep/comm/detail/run/outcome.hpp"
#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/comm/detail/transport/nccl/data_plane.cuh"
#include "lockstep/core/detail/codec/hex.hpp"
#include "lockstep/core/detail/start_thread.hpp"
#include "lockstep/launch/detail/devices/impl.hpp"
#include "lockstep/nccl.cuh"
#include "lockstep/train/detail/rollout_workers/kernels.hpp"

namespace lockstep {
namespace detail {

/// What each rank sends to the others before NCCL starts.
struct nccl_peer_info {
  short_text<128> host;
  short_text<48> gpu;
  ncclUniqueId id;  ///< Set only on a group's first rank.
};

/// The device of the user's communicator, which must have this group's ranks.
LOCKSTEP_LAZY
int device_of(const collective_call& coll, ncclComm_t theirs) {
  int rank = 0;
  int size = 0;
  int device = 0;
  require_nccl(coll.call(), "read the communicator", ncclCommUserRank(theirs, &rank));
  require_nccl(coll.call(), "read the communicator", ncclCommCount(theirs, &size));
  require_nccl(coll.call(), "read the communicator", ncclCommCuDevice(theirs, &device));
  if (rank != coll.rank() || size != coll.size()) {
    coll.call().refuse("copy_of", text("rank ", rank, " of ", size),
                       text("this is rank ", coll.rank(), " of ", coll.size(),
                            ", so give one for the same ranks in the same order"));
  }
  return device;
}

LOCKSTEP_LAZY
std::string uuid_of_gpu(const call_info& call, int device) {
  cudaDeviceProp properties = {};
  require_success(call, "look up the GPU", cudaGetDeviceProperties(&properties, device));
  return "GPU-" + in_hex({properties.uuid.bytes, sizeof properties.uuid.bytes});
}

LOCKSTEP_LAZY
std::vector<nccl_peer_info> share_peer_info(const collective_call& coll, int device,
                                            bool makes_id) {
  nccl_peer_info mine = {};
  mine.host.assign(this_host());
  mine.gpu.assign(uuid_of_gpu(coll.call(), device));
  if (makes_id) {
    const signals_blocked blocked;  // NCCL starts its bootstrap thread here.
    require_nccl(coll.call(), "make an id", ncclGetUniqueId(&mine.id));
  }
  return coll.share(mine);
}

/// NCCL lets ranks share a GPU from 2.30, and only if it is asked to.
LOCKSTEP_LAZY
void require_gpus_for_nccl(const call_info& call, const std::vector<nccl_peer_info>& peers) {
  constexpr const char* name = "NCCL_MULTI_RANK_GPU_ENABLE";
  const bool may_share = read_variable(name) == "1";
  const int version = nccl_version();
  if (may_share && version >= NCCL_VERSION(2, 30, 0)) return;
  std::vector<gpu_claim> claims;
  claims.reserve(peers.size());
  for (const nccl_peer_info& peer : peers) {
    claims.push_back({std::string(peer.host.view()), std::string(peer.gpu.view())});
  }
  if (const auto shared = find_shared_gpu(claims); shared && may_share) {
    call.refuse_launch(
        name, text(name, " is 1 and ranks ", shared->first, " and ", shared->second,
                   " share a GPU, but this is NCCL ", version / 10000, ".", version / 100 % 100,
                   "; load 2.30 or later, or give each rank its own GPU"));
  }
  require_own_gpus(claims, call.site);
}

/// Makes an object that starts threads.
template <class T, class... Arguments>
std::shared_ptr<T> make_threaded(const call_info& call, const Arguments&... arguments) {
  try {
    return std::make_shared<T>(arguments...);
  } catch (const std::system_error& cause) {
    call.refuse_system("start a thread", cause.code().value());
  }
}

/// Starts an NCCL communicator as the device plane of `backend`, and has `split` do the same for
/// each subgroup.
LOCKSTEP_LAZY
void add_nccl_plane(const collective_call& coll, transport& backend, const ncclUniqueId& id,
                    const std::shared_ptr<nccl_watchdog>& watchdog, bool widens) {
  const auto plane = make_threaded<nccl_plane>(coll.call(), watchdog, backend.size, widens);
  plane->comm().init(coll, id, backend.rank, backend.size);
  backend.device = plane;
  if (!backend.split) return;
  backend.split = [on_host = backend.split, watchdog, widens](const collective_call& splitting,
                                                              const subgroup& part) {
    transport made = on_host(splitting, part);
    const std::vector<nccl_peer_info> peers =
        share_peer_info(splitting, watchdog->device(), part.rank == 0);
    add_nccl_plane(splitting, made, peers[to_size(part.members.front())].id, watchdog, widens);
    return made;
  };
}

LOCKSTEP_LAZY
void attach_nccl(const call_info& call, communicator& comm, const nccl_options& options) {
  run_collective(call, comm, [&](const collective_call& coll) {
    checked_group* const checked = as_checked(coll.group());
    if (checked == nullptr) call.refuse("comm", "local", "it serves device views without NCCL");
    transport& backend = checked->backend();
    if (backend.device) call.refuse("comm", "on NCCL already", "attach it once");
    int device = options.device.value_or(0);
    if (options.copy_of != nullptr) {
      device = device_of(coll, options.copy_of);
    } else if (!options.device) {
      require_success(call, "find the current device", cudaGetDevice(&device));
    }
    coll.begin(call_terms{.place = place_rule::any_line,
                          .settings = {setting{"widen", options.widen ? 1 : 0}}});
    const std::vector<nccl_peer_info> peers = share_peer_info(coll, device, coll.rank() == 0);
    require_gpus_for_nccl(call, peers);
    const auto watchdog = make_threaded<nccl_watchdog>(call, checked->shared_job(), device);
    watchdog->waiter()->watchdog = watchdog;
    add_nccl_plane(coll, backend, peers.front().id, watchdog, options.widen);
    backend.name = "NCCL, and " + backend.name;
  });
}

LOCKSTEP_LAZY
void attach_nccl(const call_info& call, rollout_side& side) {
  if (side.kernels().is_on_host())
    call.refuse("the executor", "a cpu_executor", "NCCL carries only weights that are on a GPU");
  side.use_nccl({uuid_of_gpu(call, side.kernels().probe().device),
                 [](const call_info& in, communicator& pair, int device) {
                   attach_nccl(in, pair, {.device = device});
                 }});
}

LOCKSTEP_LAZY
communicator join_with_nccl(const call_info& call, nccl_options gpu,
                            const communicator_options& options) {
  communicator comm = join_job(call, options);
  // The GPU is chosen after the join, so that the other ranks learn why this one has none.
  run_collective(call, comm, [&](const collective_call&) {
    if (gpu.copy_of != nullptr) return;
    int count = 0;
    require_success(call, "count the GPUs", cudaGetDeviceCount(&count));
    if (!gpu.device) gpu.device = choose_gpu(describe_world(call), {count}, call.site).ordinal;
    require_success(call, "select the GPU", cudaSetDevice(*gpu.device));
  });
  attach_nccl(call, comm, gpu);
  return comm;
}

LOCKSTEP_LAZY_DEFINITION
void run_with_nccl(function_ref<void(communicator&)> body, const nccl_options& gpu,
                   const communicator_options& options, call_site site) {
  const std::exception_ptr thrown =
      run_rank(join_with_nccl({"nccl::run", site}, gpu, options), body);
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace detail

namespace nccl {

LOCKSTEP_LAZY_DEFINITION
void attach(communicator& comm, const nccl_options& gpu, call_site site) {
  detail::attach_nccl({"nccl::attach", site}, comm, gpu);
}

LOCKSTEP_LAZY_DEFINITION
void attach(worker_pool& pool, call_site site) {
  detail::attach_nccl({"nccl::attach", site}, *detail::access::internals(pool));
}

LOCKSTEP_LAZY_DEFINITION
void attach(rollout_worker& worker, call_site site) {
  detail::attach_nccl({"nccl::attach", site}, *detail::access::internals(worker));
}

LOCKSTEP_LAZY_DEFINITION
communicator connect(const nccl_options& gpu, const communicator_options& options, call_site site) {
  return detail::join_with_nccl({"nccl::connect", site}, gpu, options);
}

}  // namespace nccl
}  // namespace lockstep
