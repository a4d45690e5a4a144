// Copies the operands that NCCL cannot take in place. It gets only addresses and lengths that are
// multiples of 16 bytes, since NCCL 2.18 and 2.19 fault on a bf16 reduction of any other length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/comm/detail/transport/data_plane.hpp"
#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/pack/layout.hpp"

namespace lockstep::detail {

inline bool is_nccl_aligned(region part) noexcept {
  return part.bytes == padded_bytes(part.bytes) &&
         reinterpret_cast<std::uintptr_t>(part.data) % slot_alignment == 0;
}

/// Hands out aligned buffers from the engine's workspace, for one call.
LOCKSTEP_LAZY
class basic_nccl_staging {
 public:
  basic_nccl_staging(const call_info& call, cuda_engine& engine, std::int64_t bytes)
      : call_(call),
        stream_(engine.stream),
        scope_(call, engine.workspace),
        next_(scope_.take(bytes)) {}

  static std::int64_t bytes_for(regions parts) noexcept {
    std::int64_t bytes = 0;
    for (const region& part : parts) bytes += is_nccl_aligned(part) ? 0 : padded_bytes(part.bytes);
    return bytes;
  }

  std::byte* take(std::int64_t bytes) noexcept {
    return std::exchange(next_, next_ + padded_bytes(bytes));
  }

  /// Where NCCL is to write `part`.
  std::byte* receive_buffer(region part) noexcept {
    return is_nccl_aligned(part) ? part.data : take(part.bytes);
  }

  /// Where NCCL is to read `part`, which this copies there if need be.
  std::byte* send_buffer(region part) {
    std::byte* const buffer = receive_buffer(part);
    copy_in(buffer, part.data, part.bytes);
    return buffer;
  }

  /// Copies, and zeroes the padding.
  void copy_in(std::byte* buffer, const std::byte* from, std::int64_t bytes) const {
    if (buffer == from || bytes == 0) return;
    if (padded_bytes(bytes) > bytes)
      stream_.zero(call_, buffer + bytes, to_size(padded_bytes(bytes) - bytes));
    stream_.copy(call_, buffer, from, to_size(bytes));
  }

  void copy_out(region part, const std::byte* buffer) const {
    if (buffer != part.data && part.bytes > 0)
      stream_.copy(call_, part.data, buffer, to_size(part.bytes));
  }

 private:
  const call_info& call_;
  const cuda_stream& stream_;
  workspace_scope scope_;
  std::byte* next_;
};
using nccl_staging = basic_nccl_staging<>;

}  // namespace lockstep::detail
