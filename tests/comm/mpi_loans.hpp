// Sees, through MPI's profiling interface, whether a buffer changes while MPI may still read it.
#pragma once

#include <functional>

struct loan_audit {
  int sends = 0;
  int changed = 0;  ///< Before MPI had said that the send was complete.
};

/// Runs `body`, which must call MPI from this thread alone. Meanwhile each send stays open for
/// `seconds` at least, as MPI may let it.
loan_audit audit_loans(double seconds, const std::function<void()>& body);
