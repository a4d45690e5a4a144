// What a call checker's ranks and its server tell each other. The frames are the bootstrap's, with
// a random key for the job's identity, and these bodies:
//
//   hello        up    rank, size
//   welcome      down  whether every rank has come
//   claims       up    a group's channel, name and members
//   post         up    a `posted_call`
//   wait_record  up    where the rank is now
//   departure    up    whether it aborts, its reason, and its last call in each channel
//                down  nothing, to a rank that may go; or rank 0's reason and calls
//   heartbeat    down  what rank 0 last did
//   status       down  a warning
//   failure      down  whether the rank is stuck, and a `failure_record`
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/comm/detail/bootstrap/messages.hpp"

namespace lockstep::detail {

inline constexpr call_info checker_call{"check", nowhere};

/// The longest texts that are sent. Digests cover the whole.
inline constexpr std::size_t longest_arguments = 4096;
inline constexpr std::size_t longest_place = 256;
inline constexpr std::size_t longest_reason = 1500;

/// Of a call with its arguments, its reduction and its place. A 0 is equal to any.
using call_digests = std::array<std::int64_t, 3>;
enum digest_index : std::size_t { of_call, of_reduction, of_place };

struct posted_call {
  call_position position;
  call_digests digests;
  bool blocks;
  std::string_view call;  ///< Such as: all_reduce(f32 [8], sum)
  std::string_view place;

  LOCKSTEP_LAZY
  void write(body_writer& out) const {
    out.add(position.channel).add(position.sequence);
    for (const std::int64_t each : digests) out.add(each);
    out.add(blocks ? 1 : 0).add(call).add(place);
  }

  LOCKSTEP_LAZY
  static posted_call read(body_reader& in) {
    return {{in.number(), in.number()},
            {in.number(), in.number(), in.number()},
            in.flag(),
            in.bytes(),
            in.bytes()};
  }
};

inline constexpr const char* same_calls_remedy =
    "Every rank must make the same collectives in the same order, with the same dtypes and shapes. "
    "Look for a branch, a loop or a shape that depends on a rank's own data.";

inline constexpr const char* only_a_warning =
    "\n  This is only a warning. If such waits are usual, raise LOCKSTEP_CHECK_WARN_AFTER.";
inline constexpr const char* timeout_remedy =
    "\n  That is the timeout, so the job is ended. If it was only slow, raise LOCKSTEP_TIMEOUT.";

/// A call as messages show it. Of a long one, they show the start and what follows `focus`.
LOCKSTEP_LAZY_COLD std::string show_call(std::string_view call, std::string_view place,
                                         std::size_t focus = 0) {
  constexpr std::size_t head = 60;
  constexpr std::size_t most = 200;
  std::string shown = shortened(call, most);
  if (call.size() > most && focus > 2 * head && focus <= call.size()) {
    const std::size_t from = whole_characters(call, focus - head / 2).size();
    shown = text(whole_characters(call, head), " ... ", shortened(call.substr(from), most - head));
  }
  return printable(text(shown, " at ", place));
}

/// The reason for a rank that has left, or thrown `reason`, and is needed.
LOCKSTEP_LAZY_COLD std::string left_early(std::string_view reason) {
  return reason.empty() ? "it left the job, and so made fewer collectives than other ranks"
                        : printable(reason);
}

/// `call_checker_options`, validated and with the defaults filled in.
struct check_rules {
  int size;
  bool strict;
  double warn_after;
  double timeout;

  /// How many of a call's digests must be equal.
  [[nodiscard]] std::size_t compared() const noexcept { return strict ? of_place + 1 : of_place; }
};

}  // namespace lockstep::detail
