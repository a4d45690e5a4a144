// What updates need of CUDA. See cpu.hpp.
#pragma once

#include <cstdint>
#include <memory>

#include "lockstep/exec/cuda_executor.cuh"
#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/train/detail/digest/cuda.cuh"
#include "lockstep/train/detail/rollout_workers/ranges.hpp"

namespace lockstep::detail {

template <on_cuda Engine>
void copy_piece_of_update(const call_info& call, Engine& engine, const piece_copy& piece,
                          direction way, std::uint64_t* total) {
  const std::int64_t end = piece.begin + piece.count;
  const bool fills_slot = way == direction::to_flat;
  piece.elements.for_each_box(piece.begin, end, [&](const any_view& box, std::int64_t index) {
    if (piece.slot != nullptr) {
      // A launch for each box, since it zeroes the start of the next one's place.
      pack_launcher<Engine> launcher(call, engine, {way, piece.slot});
      launcher.add(box,
                   {piece.slot_type, box.size(), (index - piece.begin) * size_of(piece.slot_type)});
      launcher.finish();
    }
    if (total != nullptr && !fills_slot)
      add_digest_sum(call, engine, numbered_from(index, box), total);
  });
  if (total != nullptr && fills_slot)
    add_digest_sum(call, engine, numbered_from(piece.begin, piece.in_slot(piece.begin, end)),
                   total);
}

template <on_cuda Engine>
std::shared_ptr<cuda_executor> executor_beside(const call_info& call, Engine& engine) {
  const device_guard guard(call, engine.stream.device());
  cudaStream_t made = nullptr;
  require_success(call, "make a stream", cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
  const std::shared_ptr<CUstream_st> stream(made, cudaStreamDestroy);
  return {new cuda_executor(made, {}, call.site), [stream](cuda_executor* exec) { delete exec; }};
}

}  // namespace lockstep::detail
