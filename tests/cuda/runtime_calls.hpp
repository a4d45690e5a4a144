// Counts the calls into the CUDA runtime that the steady state must not make.
#pragma once

/// How often this program has allocated or freed device memory, or waited for a stream.
int costly_runtime_calls();
