// The flight record in the trace-event format, which Perfetto and chrome://tracing open.
#pragma once

#include <string>

#include "lockstep/comm/communicator.hpp"

namespace lockstep {

/// The last 256 calls of this rank and of those that share its memory, dead ones included, as JSON.
/// It does not communicate, so it works after a failure, and from any thread.
LOCKSTEP_LAZY
[[nodiscard]] std::string flight_trace(const communicator& comm);

/// Writes `flight_trace` to a file, whole or not at all, so several ranks may name the same one.
/// Throws `argument_error` if it cannot.
LOCKSTEP_LAZY
void write_flight_trace(const communicator& comm, const std::string& path,
                        call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/flight_trace/impl.hpp"
#endif
