// The CPU's kernels.
#include "local_math.hpp"

const binding::local_math& binding::cpu_math() noexcept { return math_on<ls::cpu_executor>; }
