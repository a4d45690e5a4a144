// All that lockstep.hpp only declares under LOCKSTEP_SEPARATE_COMPILATION. Include it in one file
// of a program, with optimisation on. See docs/guide/compile-once.md.
#pragma once

#include "lockstep/detail/separate_mode.hpp"
// After the mode is set.
#include "lockstep/lockstep.hpp"

#define LOCKSTEP_EXECUTOR cpu_executor
#define LOCKSTEP_HOST_INSTANCES 1
#include "lockstep/detail/instances.inl"
