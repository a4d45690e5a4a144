#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>
#include <cstdlib>
#include <lockstep/exec/simd_level.hpp>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const char* const forced = std::getenv("LOCKSTEP_SIMD");
  for (const auto level : lockstep::detail::simd_levels_best_first) {
    if (forced == nullptr || name_of(level) != forced || is_supported(level)) continue;
    std::printf("This machine has no %s.\n", forced);
    return skipped;
  }
  return doctest::Context(argc, argv).run();
}
