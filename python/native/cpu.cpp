// Instantiates the CPU kernels.
#include "ops.hpp"

binding::op_table binding::cpu_ops() { return all_ops<ls::cpu_executor>(); }
