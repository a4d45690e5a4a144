// Packed rows on CUDA: kernels check the offsets, which the host never reads, and locate tokens.
#pragma once

#include <cstdint>

#include "lockstep/exec/detail/cuda/engine.cuh"
#include "lockstep/exec/detail/cuda/lane.cuh"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep::detail {

/// Checks the offsets of packed rows, beside a kernel's own work. Bad ones cannot lead that work
/// outside its operands, since `row_layout` clamps every row to them.
class offsets_checker {
 public:
  template <on_cuda Engine>
  offsets_checker(const call_info& call, Engine& engine, const row_layout& rows) {
    if (rows.offsets == nullptr) return;
    const auto raise = [](const call_info& at, const fault_source& source,
                          const fault_details& facts) {
      refuse_offset(at, source.argument, facts.row,
                    {static_cast<offset_rule>(facts.column), facts.value, facts.bound});
    };
    sink_ = engine.faults.sink(call, fault_stage::offsets, raise, rows.owner);
  }

  /// All the threads of a launch call it.
  LOCKSTEP_DEVICE void check(const row_layout& rows) const {
    if (rows.offsets == nullptr || blockIdx.x != 0) return;
    for (std::int64_t at = threadIdx.x; at <= rows.count; at += blockDim.x) {
      const offset_check found = rows.check_offset(at);
      if (found.broken == offset_rule::none) continue;
      sink_.report(at, {at, static_cast<std::int64_t>(found.broken), found.value, found.expected});
    }
  }

 private:
  fault_sink sink_;
};

/// A token, found by its number among all tokens of the batch.
struct token_place : token_address {
  LOCKSTEP_DEVICE token_place(const row_layout& rows, std::int64_t token)
      : token_address(rows.address_of(token)), number(token) {}

  /// Reports a fault at this token, with the row and column that the user knows.
  LOCKSTEP_DEVICE void report(const fault_sink& sink, const row_layout& rows,
                              std::int64_t value = 0, std::int64_t bound = 0) const {
    const token_address known = rows.place_of(number);
    sink.report(number, {known.row.index, known.column, value, bound});
  }

  std::int64_t number;
};

}  // namespace lockstep::detail
