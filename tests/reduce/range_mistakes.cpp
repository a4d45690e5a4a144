// As compile_fail/cases.cpp, for ranges that are given to a collective.
#include <lockstep/reduce/collectives.hpp>
#include <span>
#include <vector>

namespace ls = lockstep;

struct ranges {  // NOLINT(misc-use-internal-linkage): as used code, it draws no warning.
  std::vector<float> values;

  void use(ls::cpu_executor& exec) {
#if defined(REDUCED_TEMPORARY)
    ls::all_reduce(exec, ls::local, std::vector<float>(2));
#elif defined(REDUCED_CONST)
    ls::all_reduce(exec, ls::local, std::span<const float>(values));
#elif defined(RANGE_ON_DEVICE)
    const ls::all_gather_args<ls::device> args = {.out = values};
#else
    ls::all_reduce(exec, ls::local, values);
#endif
  }
};
