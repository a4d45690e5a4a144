// What the instruction sets' headers share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "lockstep/core/half.hpp"

// An operation on one native register. Only code with the same target may call it.
#define LOCKSTEP_PART_OP LOCKSTEP_TARGET LOCKSTEP_INLINE

// An operation on all 16 lanes, which kernels call. It must not be `always_inline`: its caller is a
// plain template, and gains the target only by being inlined into `run`.
#define LOCKSTEP_LANE_OP LOCKSTEP_TARGET inline

// The function into which a whole kernel is inlined.
#define LOCKSTEP_KERNEL_ENTRY LOCKSTEP_TARGET __attribute__((flatten, noinline))

// Unrolled by hand, so that the parts stay in registers at -O2.
#define LOCKSTEP_PART(number, ...)      \
  if constexpr (parts > (number)) {     \
    constexpr int k = (number) % parts; \
    __VA_ARGS__;                        \
  }
#define LOCKSTEP_EACH_PART(...) \
  LOCKSTEP_PART(0, __VA_ARGS__) \
  LOCKSTEP_PART(1, __VA_ARGS__) \
  LOCKSTEP_PART(2, __VA_ARGS__) LOCKSTEP_PART(3, __VA_ARGS__)

namespace lockstep::detail {

/// Every instruction set computes on this many lanes, so that all add in the same order.
inline constexpr std::int64_t lane_count = 16;
inline constexpr std::int64_t cache_line = 64;
inline constexpr bool is_tuned_level =
    true;  ///< The baseline's namespace has its own, which is false.

/// How a kernel writes. Streaming stores skip reading the old line, but leave nothing in the cache;
/// follow them with `finish_streaming`.
enum class stores : bool { cached, streaming };

/// The flags of the first `count` lanes, as bits.
constexpr unsigned first_lanes(std::int64_t count) noexcept {
  return count >= lane_count ? 0xffffU : (1U << count) - 1;
}

}  // namespace lockstep::detail
