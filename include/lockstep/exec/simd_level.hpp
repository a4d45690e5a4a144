// Which instruction set the CPU kernels use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/core/detail/environment.hpp"

namespace lockstep {

/// An instruction set for the CPU kernels. On one machine, all give the same bits.
enum class simd_level : std::uint8_t { baseline, neon, avx2, avx512 };

/// The name that `LOCKSTEP_SIMD` takes.
constexpr std::string_view name_of(simd_level level) noexcept {
  constexpr std::string_view names[] = {"baseline", "neon", "avx2", "avx512"};
  return names[static_cast<int>(level)];
}

/// Whether this processor and its operating system can run `level`.
inline bool is_supported(simd_level level) noexcept {
#if defined(__x86_64__)
  __builtin_cpu_init();  // An executor may be made before the runtime's own constructor has run.
  // Every processor with AVX2 and FMA also has F16C and POPCNT.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (level == simd_level::avx2) return avx2;
  if (level == simd_level::avx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (level == simd_level::neon) return true;
#endif
  return level == simd_level::baseline;
}

namespace detail {

inline constexpr simd_level simd_levels_best_first[] = {simd_level::avx512, simd_level::avx2,
                                                        simd_level::neon, simd_level::baseline};

LOCKSTEP_COLD std::string supported_simd_levels() {
  std::string names;
  for (const simd_level level : simd_levels_best_first) {
    if (is_supported(level)) names += text(names.empty() ? "" : ", ", name_of(level));
  }
  return names;
}

/// The level asked for, else the one in `LOCKSTEP_SIMD`, else the best.
inline simd_level choose_simd_level(const call_info& call, std::optional<simd_level> asked) {
  if (asked) {
    if (is_supported(*asked)) return *asked;
    call.refuse("simd", name_of(*asked), text("this machine has ", supported_simd_levels()));
  }
  const auto forced = read_variable("LOCKSTEP_SIMD");
  const auto same_letter = [](char given, char lower) {
    return given == lower || (given >= 'A' && given <= 'Z' && given - 'A' == lower - 'a');
  };
  for (const simd_level level : simd_levels_best_first) {
    const std::string_view name = name_of(level);
    const bool allowed = !forced || std::equal(forced->begin(), forced->end(), name.begin(),
                                               name.end(), same_letter);
    if (allowed && is_supported(level)) return level;
  }
  call.refuse_launch("LOCKSTEP_SIMD", text("LOCKSTEP_SIMD is ", quoted(forced.value_or("")),
                                           "; unset it, or give a level this machine has: ",
                                           supported_simd_levels()));
}

}  // namespace detail
}  // namespace lockstep
