// String helpers for the parsers of hostfiles and launcher variables, and the limits on a job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/core/detail/environment.hpp"

namespace lockstep::detail {

inline constexpr int most_ranks = 65536;
/// The most ranks that can share one machine's memory.
inline constexpr int most_local_ranks = 1024;
inline constexpr std::size_t longest_host_name = 255;
inline constexpr std::size_t longest_text = 1 << 20;

LOCKSTEP_LAZY_COLD int require_from_to(const call_info& call, const char* name, std::int64_t value,
                                       int low, int high) {
  if (value < low || value > high) call.refuse(name, text(value), text("give ", low, " to ", high));
  return static_cast<int>(value);
}

LOCKSTEP_LAZY
bool contains(std::string_view whole, char character) noexcept {
  return whole.find(character) != std::string_view::npos;
}

/// Removes and returns what comes before the first separator, which stays.
LOCKSTEP_LAZY
LOCKSTEP_COLD std::string_view take_until(std::string_view& rest,
                                          std::string_view separators) noexcept {
  const std::string_view taken = rest.substr(0, rest.find_first_of(separators));
  rest.remove_prefix(taken.size());
  return taken;
}

/// Removes `prefix`, if `rest` starts with it.
LOCKSTEP_LAZY
bool skip(std::string_view& rest, std::string_view prefix) noexcept {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

LOCKSTEP_LAZY
LOCKSTEP_COLD std::string lower_case(std::string_view original) {
  std::string lowered(original);
  for (char& character : lowered) {
    if (character >= 'A' && character <= 'Z') character = static_cast<char>(character - 'A' + 'a');
  }
  return lowered;
}

/// The host in ssh's "user@host".
LOCKSTEP_LAZY
std::string_view without_user(std::string_view name) noexcept {
  return contains(name, '@') ? name.substr(name.rfind('@') + 1) : name;
}

/// Whether it could be a host's name or its IPv4 or IPv6 address.
LOCKSTEP_LAZY
LOCKSTEP_COLD bool is_host_name(std::string_view name) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:%";
  const bool has_port = contains(name, ':') && name.find(':') == name.rfind(':');
  return !name.empty() && name.size() <= longest_host_name && name.front() != '-' && !has_port &&
         name.find_first_not_of(allowed) == std::string_view::npos;
}

}  // namespace lockstep::detail
