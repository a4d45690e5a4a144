// The includes that every operation's impl.hpp needs: `call_info`, the checks of scalars and
// operands, `engine_of`, and the CPU's engine.
#pragma once

#include "lockstep/core/detail/scalar_checks.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/exec/detail/stored_accumulator.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"
