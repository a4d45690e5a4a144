// Collectives on device views, over NCCL. Link the CMake target lockstep::nccl. See docs/nccl.md.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/transport/nccl/data_plane.cuh"
#include "lockstep/cuda.cuh"

namespace lockstep {

struct nccl_options {
  /// The GPU's ordinal. By default `attach` takes the current device, and `connect` that of
  /// `choose_gpu`.
  std::optional<int> device = {};
  /// The program's own communicator for the same ranks in the same order, which gives the device.
  /// It is only read, since lockstep must be free to abort the communicator that it works on.
  ncclComm_t copy_of = nullptr;
  /// Sums, means and products of bf16 and f16 travel as float, and are rounded once and not at each
  /// hop. It doubles their traffic. All ranks must agree on it.
  flag widen = false;
};

namespace detail {

/// What each rank shows the others before NCCL starts.
struct nccl_peer_info {
  short_text<128> host;
  short_text<48> gpu;
  ncclUniqueId id;
};

inline int device_of_users(const collective_call& coll, ncclComm_t theirs) {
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

inline nccl_peer_info card_for(const call_info& call, int device, bool makes_id) {
  nccl_peer_info mine = {};
  mine.host.assign(this_host());
  cudaDeviceProp facts = {};
  require_success(call, "look up the GPU", cudaGetDeviceProperties(&facts, device));
  mine.gpu.assign("GPU-" + in_hex({facts.uuid.bytes, sizeof facts.uuid.bytes}));
  if (makes_id) require_nccl(call, "make an id", ncclGetUniqueId(&mine.id));
  return mine;
}

/// Gives a group its device plane, and its subgroups theirs.
LOCKSTEP_LAZY
void add_plane(transport& backend, const std::shared_ptr<nccl_plane<>>& plane,
               const std::shared_ptr<nccl_watchdog>& watchdog, bool widens) {
  backend.device = plane;
  if (!backend.split) return;
  backend.split = [on_host = backend.split, watchdog, device = plane->group().device(), widens](
                      const collective_call& coll, const subgroup& part) {
    transport made = on_host(coll, part);
    const std::vector<nccl_peer_info> cards =
        coll.share(card_for(coll.call(), device, part.rank == 0));
    const auto its_own = std::make_shared<nccl_plane<>>(watchdog, device, made.size, widens);
    its_own->group().start(coll, cards[to_size(part.members.front())].id, made.rank, made.size);
    add_plane(made, its_own, watchdog, widens);
    return made;
  };
}

LOCKSTEP_LAZY
void attach_nccl(const call_info& call, communicator& comm, const nccl_options& options) {
  run_collective(call, comm, [&](const collective_call& coll) {
    checked_group* const joined = as_checked(coll.group());
    if (joined == nullptr) call.refuse("comm", "local", "it serves device views without NCCL");
    if (joined->backend().device) call.refuse("comm", "on NCCL already", "attach it once");
    int device = options.device.value_or(0);
    if (options.copy_of != nullptr) {
      device = device_of_users(coll, options.copy_of);
    } else if (!options.device) {
      require_success(call, "find the current device", cudaGetDevice(&device));
    }
    coll.begin(call_terms{.place = place_rule::any_line,
                          .settings = {setting{"widen", options.widen ? 1 : 0}}});
    const std::vector<nccl_peer_info> cards = coll.share(card_for(call, device, coll.rank() == 0));
    std::vector<gpu_claim> claims;
    claims.reserve(cards.size());
    for (const nccl_peer_info& each : cards) {
      claims.push_back({std::string(each.host.view()), std::string(each.gpu.view())});
    }
    require_own_gpus(claims, call.site);

    std::shared_ptr<nccl_watchdog> watchdog;
    try {
      watchdog = std::make_shared<nccl_watchdog>(joined->shared_job(), device);
    } catch (const std::system_error& cause) {
      call.refuse_system("start a thread", cause.code().value());
    }
    watchdog->sentry()->watchdog = watchdog;
    const auto plane = std::make_shared<nccl_plane<>>(watchdog, device, coll.size(), options.widen);
    plane->group().start(coll, cards.front().id, coll.rank(), coll.size());
    add_plane(joined->backend(), plane, watchdog, options.widen);
    joined->backend().name = "NCCL, and " + joined->backend().name;
  });
}

LOCKSTEP_LAZY
communicator join_with_nccl(const call_info& call, nccl_options gpu,
                            const communicator_options& options) {
  communicator comm = join_job(call, options);
  // After the join, so that the other ranks learn why this one has no GPU.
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

}  // namespace detail

namespace nccl {

/// Lets `comm`, and the groups split from it later, carry device views. Every rank calls it. Its
/// signatures and host operands stay on the transport that it has. Throws `launch_error` if two
/// ranks have one GPU, and `nccl_error` if NCCL cannot start.
LOCKSTEP_LAZY
void attach(communicator& comm, const nccl_options& gpu = {}, call_site site = call_site::here()) {
  detail::attach_nccl({"nccl::attach", site}, comm, gpu);
}

/// `lockstep::connect`, then `attach`. Unless it copies a communicator, it makes this rank's GPU
/// the thread's current device.
LOCKSTEP_LAZY
[[nodiscard]] communicator connect(const nccl_options& gpu = {},
                                   const communicator_options& options = {},
                                   call_site site = call_site::here()) {
  return detail::join_with_nccl({"nccl::connect", site}, gpu, options);
}

/// Runs `body` with the communicator of `connect`. If it throws or aborts, the other ranks learn
/// the reason, and this call throws it.
template <rank_body Body>
void run(Body&& body, const nccl_options& gpu = {}, const communicator_options& options = {},
         call_site site = call_site::here()) {
  const std::exception_ptr thrown =
      detail::run_rank(detail::join_with_nccl({"nccl::run", site}, gpu, options), std::ref(body));
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace nccl
}  // namespace lockstep
