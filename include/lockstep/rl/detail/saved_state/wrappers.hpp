// The calls of rl/saved_state.hpp erase the class of `state`, and forward to impl.hpp.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/detail/portable.hpp"
#include "lockstep/rl/saved_state.hpp"

namespace lockstep {

template <checkpointable State>
std::string state_bytes(const State& state) {
  using namespace detail;
  return encode_state(internals_of<State>::kind,
                      detail::bit_cast<state_numbers>(access::internals(state)));
}

template <checkpointable State>
void restore_state(State& state, std::string_view bytes, call_site site) {
  using internals = detail::internals_of<State>;
  detail::access::internals(state) =
      detail::bit_cast<internals>(detail::decode_state(internals::kind, bytes, site));
}

template <checkpointable State>
void save_state(const State& state, const std::string& path, call_site site) {
  detail::write_state_file(path, state_bytes(state), site);
}

template <checkpointable State>
void load_state(State& state, const std::string& path, call_site site) {
  using internals = detail::internals_of<State>;
  detail::access::internals(state) =
      detail::bit_cast<internals>(detail::read_state_file(internals::kind, path, site));
}

}  // namespace lockstep
