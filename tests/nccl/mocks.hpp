// What old versions of NCCL and a stuck driver do, and the stand-ins do not. Each rank has its own.
#pragma once

#include <atomic>
#include <cstdint>

/// The calls that block until `ncclCommAbort`. `driver` is event queries and `cudaSetDevice`.
enum class blocked : std::uint8_t { nothing, event_record, nccl_launch, driver };

struct mock_state {
  std::atomic<blocked> blocks = blocked::nothing;
  std::atomic<bool>* has_blocked = nullptr;  ///< Set once a call is blocked, if it is given.
  std::atomic<bool> gave_up = false;         ///< A blocked call saw no abort.
  std::atomic<bool> was_aborted = false;

  /// A communicator is in progress until other threads than its maker have polled it so often.
  std::atomic<int> polls_to_start = 0;
  std::atomic<bool> was_aborted_while_starting = false;

  const void* unmapped = nullptr;  ///< CUDA does not know this address.
};

mock_state& mocks();

/// As on NCCL 2.19 to 2.25: whether this thread's group still lists its last launch.
bool has_stale_group();
