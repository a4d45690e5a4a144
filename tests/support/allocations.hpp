#pragma once

#include <cstdint>

/// Calls of `operator new`.
extern thread_local std::int64_t allocations_on_this_thread;

/// False under a sanitizer that has its own.
bool allocations_are_counted();
