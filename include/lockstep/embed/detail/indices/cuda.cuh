// Bounds checks on indices in CUDA kernels. A bad index is recorded as a fault, and never traps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/detail/cuda/row_layout.cuh"

namespace lockstep::detail {

/// Kernels read every index through this, which checks it.
class index_checker {
 public:
  template <on_cuda Engine>
  index_checker(const call_info& call, Engine& engine, const row_layout& rows,
                const index_limit& limit)
      : offsets_(call, engine, rows),
        sink_(engine.faults.sink(call, fault_stage::indices, raise<>, limit.argument, limit.table)),
        bound_(limit.bound) {}

  /// Validates the offsets of packed rows. All the threads of a launch must call it.
  LOCKSTEP_DEVICE void check_offsets(const live_indices& all) const { offsets_.check(all.rows); }

  /// An index outside the bound is reported as a fault, and then counts as masked.
  [[nodiscard]] LOCKSTEP_DEVICE live_index read(const live_indices& all,
                                                const token_place& place) const {
    const live_index index = all.at(place.row, place.column);
    if (!index.is_outside(bound_)) return index;
    place.report(sink_, all.rows, index.value, bound_);
    return {};
  }

 private:
  LOCKSTEP_LAZY
  static void raise(const call_info& call, const fault_source& source, const fault_details& facts) {
    refuse_bad_index(call, source.argument, source.table,
                     {facts.row, facts.column, facts.value, facts.bound});
  }

  offsets_checker offsets_;
  fault_sink sink_;
  std::int64_t bound_;
};

template <class Engine>
__global__ void check_indices_kernel(const __grid_constant__ live_indices all,
                                     const __grid_constant__ index_checker checker) {
  checker.check_offsets(all);
  const std::int64_t number = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (number < all.rows.tokens) static_cast<void>(checker.read(all, {all.rows, number}));
}

template <on_cuda Engine>
void check_indices(const call_info& call, Engine& engine, const live_indices& all,
                   const index_limit& limit) {
  constexpr int threads = 128;
  engine.launch(call, check_indices_kernel<Engine>, ceil_div(all.rows.tokens, threads), threads,
                all, index_checker(call, engine, all.rows, limit));
}

/// Calls `body` with a copy of the indices in host memory.
template <class Body>
auto with_host_indices(const call_info& call, cuda_engine& engine, live_indices all,
                       const Body& body) {
  std::vector<std::byte> copies[3];  // Of the indices, the mask and the offsets.
  int used = 0;
  const auto download = [&](const std::byte* from, std::int64_t last, dtype type) {
    std::vector<std::byte>& copy = copies[used++];
    copy.resize(to_size(last + size_of(type)));
    engine.stream.copy_and_wait(call, copy.data(), from, copy.size());
    return copy.data();
  };
  row_layout& rows = all.rows;
  for (token_array* const array : {&all.indices, &all.mask}) {
    if (!array->present || rows.tokens == 0) continue;
    const std::int64_t last =
        (rows.count - 1) * array->row_step + (rows.longest - 1) * array->token_step;
    array->data = download(array->data, last, array->type);
  }
  if (rows.offsets != nullptr) {
    rows.offsets = download(rows.offsets, rows.count * rows.offset_step, rows.offset_type);
    require_valid_offsets(call, rows);
  }
  return body(all);
}

}  // namespace lockstep::detail
