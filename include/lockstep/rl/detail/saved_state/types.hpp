// What a class with saved state holds: three numbers, and a tag that says whose they are.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/call_site.hpp"
#include "lockstep/core/config.hpp"
#include "lockstep/core/detail/access.hpp"

namespace lockstep::detail {

/// The numbers are part of the format.
enum class state_kind : std::uint32_t {
  adaptive_kl_controller = 1,
  fixed_kl_controller,
  running_moments
};

struct state_numbers {
  double values[3];
};

/// The `internals_` of `State`. With saved state, those are three doubles and a static `kind`.
template <class State>
using internals_of = decltype(access::internals_type(std::declval<State&>()));

// What the calls of rl/saved_state.hpp forward to.
LOCKSTEP_LAZY
std::string encode_state(state_kind kind, const state_numbers& numbers);
LOCKSTEP_LAZY
state_numbers decode_state(state_kind kind, std::string_view bytes, call_site site);
LOCKSTEP_LAZY
void write_state_file(const std::string& path, std::string_view bytes, call_site site);
LOCKSTEP_LAZY
state_numbers read_state_file(state_kind kind, const std::string& path, call_site site);

}  // namespace lockstep::detail
