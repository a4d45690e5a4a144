// DeepSpeed's --world_info: base64 of a JSON object from each host to its slots.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/detail/codec/unicode.hpp"
#include "lockstep/launch/hosts.hpp"

namespace lockstep {
namespace detail {

[[noreturn]] LOCKSTEP_COLD void refuse_world_info(const call_info& call, std::string_view fault) {
  call.refuse_launch("", text("the world info ", fault,
                              "; pass the whole value of DeepSpeed's --world_info, unchanged"));
}

/// Either alphabet, with or without padding, wrapped or not.
LOCKSTEP_LAZY
std::string decode_base64(const call_info& call, std::string_view encoded) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  encoded = encoded.substr(0, encoded.find_last_not_of("= \n") + 1);
  std::string bytes;
  std::size_t bits = 0;
  int held = 0;
  for (std::size_t place = 0; place < encoded.size(); ++place) {
    const char letter = encoded[place];
    if (letter == ' ' || letter == '\n') continue;
    const std::size_t value = alphabet.find(letter == '+' ? '-' : letter == '/' ? '_' : letter);
    if (value == std::string_view::npos) {
      refuse_world_info(call, text("is not base64: character ", place + 1, " is ",
                                   quoted(encoded.substr(place, 1))));
    }
    bits = bits << 6 | value;
    if ((held += 6) >= 8) bytes += static_cast<char>(bits >> (held -= 8));
  }
  if (held == 6) refuse_world_info(call, "has one character too many or too few");
  return bytes;
}

LOCKSTEP_LAZY
class world_info_parser {
 public:
  world_info_parser(const call_info& call, std::string_view json) noexcept
      : call_(call), rest_(json) {}

  host_pool parse() {
    host_pool pool{.dialect = hostfile_dialect::deepspeed};
    std::set<std::string> seen;
    std::size_t total = 0;
    expect("{");
    do {
      host_slots host{take_name(), {}};
      if (!seen.insert(host.name).second) refuse_world_info(call_, "repeats " + host.name);
      take_slots(host);
      if ((total += host.slots.size()) > most_ranks) {
        refuse_world_info(call_, text("has more than ", most_ranks, " slots"));
      }
      if (!host.slots.empty()) pool.hosts.push_back(std::move(host));
    } while (next_is(","));
    expect("}");
    if (!trimmed(rest_).empty()) refuse_here("the end");
    if (total == 0) refuse_world_info(call_, "has no slots");
    return pool;
  }

 private:
  /// No host name needs an escape, so one is refused with the name.
  std::string take_name() {
    expect("\"");
    const std::string_view name = take_until(rest_, "\"");
    expect("\"");
    if (!is_host_name(name)) {
      refuse_world_info(call_, text("holds ", quoted(name), ", which is not a host name"));
    }
    return lower_case(name);
  }

  void take_slots(host_slots& host) {
    expect(":");
    expect("[");
    if (next_is("]")) return;
    do {
      std::string_view after = rest_;
      const auto slot = parse_number(trimmed(take_until(after, ",]")), 0, most_local_ranks - 1);
      if (!slot) refuse_here(text("a slot from 0 to ", most_local_ranks - 1));
      if (std::find(host.slots.begin(), host.slots.end(), *slot) != host.slots.end()) {
        refuse_world_info(call_, text("gives slot ", *slot, " of ", host.name, " to two ranks"));
      }
      host.slots.push_back(*slot);
      rest_ = after;
    } while (next_is(","));
    expect("]");
  }

  bool next_is(std::string_view mark) noexcept { return skip(rest_ = trimmed(rest_), mark); }

  void expect(std::string_view mark) {
    if (!next_is(mark)) refuse_here(mark);
  }

  [[noreturn]] void refuse_here(std::string_view expected) const {
    refuse_world_info(call_, text("has ", rest_.empty() ? "ended" : quoted(rest_), " where ",
                                  expected, " should be"));
  }

  call_info call_;
  std::string_view rest_;
};

}  // namespace detail

/// The hosts and GPU subsets in the value of DeepSpeed's `--world_info`, in node order.
/// Throws `launch_error` for anything malformed, or longer than 1 MiB.
LOCKSTEP_LAZY
[[nodiscard]] host_pool decode_world_info(std::string_view encoded,
                                          call_site site = call_site::here()) {
  const detail::call_info call{"decode_world_info", site};
  if (encoded.size() > detail::longest_text) {
    detail::refuse_world_info(call, detail::text("is over ", detail::longest_text, " bytes long"));
  }
  const std::string json = detail::decode_base64(call, detail::plain_text(encoded));
  return detail::world_info_parser<>(call, json).parse();
}

}  // namespace lockstep
