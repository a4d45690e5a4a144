// lockstep's checks and collectives over a process group that the program already has.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/connect_over/types.hpp"

namespace lockstep {

/// An all-gather of bytes in host memory, which nothing else uses meanwhile. See
/// docs/guide/transports.md.
///
/// - `start_all_gather(mine)` copies `mine`, and returns without waiting for the other ranks. All
///   give equally many bytes, and none starts one before its last has ended.
/// - `wait(seconds)` waits about that long at most. It returns nothing if the all-gather has not
///   ended, else all ranks' bytes in rank order, which stay valid until its next call.
///
/// Either may throw, which fails the communicator. Calls never overlap, but `abort` makes one from
/// its own thread. It may be destroyed while an all-gather is unfinished.
template <class T>
concept Transport = std::move_constructible<T> &&
                    requires(T& group, std::span<const std::byte> mine, double seconds) {
                      { group.rank() } -> std::convertible_to<int>;
                      { group.size() } -> std::convertible_to<int>;
                      group.start_all_gather(mine);
                      {
                        group.wait(seconds)
                      } -> std::convertible_to<std::optional<std::span<const std::byte>>>;
                    };

/// A communicator that owns `transport`. It does not communicate yet. It has every collective, but
/// refuses `send`, `receive` and `split`, and its timeouts cannot name the missing ranks.
template <Transport Group>
[[nodiscard]] communicator connect_over(Group transport, const communicator_options& options = {},
                                        call_site site = call_site::here()) {
  return detail::connect_external(
      {"connect_over", site}, new detail::external_group_of<Group>(std::move(transport)), options);
}

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/comm/detail/transport/external/transport.hpp"
#endif
