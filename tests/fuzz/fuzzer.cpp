// The libFuzzer targets, in one program. LOCKSTEP_FUZZ names the target, and the first argument is
// its corpus folder, which gets the seeds.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "targets.hpp"

namespace {

const properties::target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer fixes these names.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const properties::target& each : properties::targets) {
    if (lockstep::detail::read_variable("LOCKSTEP_FUZZ") == each.name) chosen = &each;
  }
  if (chosen == nullptr || *count < 2) {
    static_cast<void>(std::fputs("Set LOCKSTEP_FUZZ to a target, and give a corpus.\n", stderr));
    std::exit(2);
  }
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(lockstep::detail::text((*arguments)[1], "/seed", number++)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  chosen->check({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
