// Saving and loading the state of controllers. docs/reference/formats.md has the format.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/call_site.hpp"
#include "lockstep/rl/detail/saved_state/types.hpp"

namespace lockstep {

/// `adaptive_kl_controller`, `fixed_kl_controller` or `running_moments`.
template <class State>
concept checkpointable = requires { detail::internals_of<State>::kind; };

/// The whole state of a KL controller or of `running_moments`, to keep in a checkpoint.
template <checkpointable State>
[[nodiscard]] std::string state_bytes(const State& state);

/// Replaces `state`, options included, by what `state_bytes` gave. Throws `argument_error`, and
/// changes nothing, for bytes that are cut off, damaged, foreign or of another class.
template <checkpointable State>
void restore_state(State& state, std::string_view bytes, call_site site = call_site::here());

/// Writes `state_bytes` to a file, whole or not at all, so several ranks may name the same one.
/// It follows links, keeps the mode, and writes through a FIFO or a device. Throws `argument_error`
/// if it cannot, as for a read-only file.
template <checkpointable State>
void save_state(const State& state, const std::string& path, call_site site = call_site::here());

/// `restore_state` from a file.
template <checkpointable State>
void load_state(State& state, const std::string& path, call_site site = call_site::here());

}  // namespace lockstep

#include "lockstep/rl/detail/saved_state/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/saved_state/impl.hpp"
#endif
