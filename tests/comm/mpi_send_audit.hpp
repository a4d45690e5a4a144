// Sees, through MPI's profiling interface, whether a buffer changes while MPI may still read it,
// and whether every message is received.
#pragma once

#include <functional>

struct send_audit {
  int sends = 0;
  int changed = 0;  ///< Before MPI had said that the send was complete.
};

/// Runs `body`, which must call MPI from this thread alone. Meanwhile each send stays open for
/// `seconds` at least, as MPI may let it.
send_audit audit_sends(double seconds, const std::function<void()>& body);

struct message_counts {
  int sends = 0;
  int receives = 0;  ///< Posted.
  int cancelled = 0;
};

/// This rank's, so far.
message_counts count_messages();
