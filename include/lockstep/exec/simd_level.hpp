// Which instruction set the CPU kernels use.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// An instruction set for the CPU kernels. On one machine, all give the same bits.
enum class simd_level : std::uint8_t { baseline, neon, avx2, avx512 };

/// The name that `LOCKSTEP_SIMD` takes.
constexpr std::string_view name_of(simd_level level) noexcept {
  constexpr std::string_view names[] = {"baseline", "neon", "avx2", "avx512"};
  return names[static_cast<int>(level)];
}

/// Whether this processor and its operating system can run `level`.
inline bool is_supported(simd_level level) noexcept;

}  // namespace lockstep

#include "lockstep/exec/detail/cpu/features.hpp"
