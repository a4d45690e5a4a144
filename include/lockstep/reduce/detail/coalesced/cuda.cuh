// A bucket's all-reduce on CUDA, with a mean's scaling and any widening done by pack and unpack.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/comm/detail/collective_call.hpp"
#include "lockstep/comm/detail/transport/device_plane.hpp"
#include "lockstep/reduce/detail/coalesced/transfers.hpp"
#include "lockstep/reduce/detail/local/cuda.cuh"

namespace lockstep::detail {

/// Returns false, having done nothing, for a reduction that is no such case.
template <on_cuda Engine>
bool all_reduce_scaled(const collective_call& coll, Engine& engine, const transfer& next,
                       std::byte* buffer, op how) {
  if (!is_real(next.type) || (how != op::sum && how != op::mean && how != op::product))
    return false;
  auto* const plane = static_cast<device_plane*>(coll.plane_for(memory_space::device));
  if (plane == nullptr) return false;
  const scaled_reduction steps = plane->steps_of({next.type, how}, coll.size());
  const bool widens = steps.plain.type != next.type;
  workspace_scope scope(coll.call(), engine.workspace);
  if (widens) buffer = scope.take(2 * next.layout.bytes);
  launch_pack(coll.call(), engine, next.sources, next.layout,
              {direction::to_flat, buffer, {steps.before}, widens});
  plane->all_reduce(coll, device_context_of(engine), {buffer, (widens ? 2 : 1) * next.bytes()},
                    steps.plain);
  launch_pack(coll.call(), engine, next.targets, next.layout,
              {direction::from_flat, buffer, {steps.after}, widens});
  return true;
}

}  // namespace lockstep::detail
