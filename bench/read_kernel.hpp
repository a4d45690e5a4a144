// The fastest way to read memory, beside which the benchmarks put lockstep's kernels.
#pragma once

#include <cstdint>
#include <lockstep/exec/detail/cpu/simd/dispatch.hpp>

/// Reads `Streams` distant parts at once. More than one keeps more of the memory system busy.
template <int Streams>
struct read_kernel {
  template <class V>
  static LOCKSTEP_INLINE float run(const float* data, std::int64_t count) {
    using namespace lockstep::detail;
    const std::int64_t part = count / Streams;
    V sum = 0.0F;
    for (std::int64_t at = 0; at + lane_count <= part; at += lane_count) {
      V line = 0.0F;
      for (int stream = 0; stream < Streams; ++stream) {
        prefetch(data + stream * part + at, 4096);
        line = line + V::load(data + stream * part + at);
      }
      sum = sum + line;
    }
    return fold_lanes<across::sum>(sum);
  }
};
