// Decodes and parses DeepSpeed's --world_info.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/detail/codec/base64.hpp"
#include "lockstep/launch/deepspeed_world.hpp"
#include "lockstep/launch/detail/parsing.hpp"
#include "lockstep/launch/detail/plain_text.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
[[noreturn]] LOCKSTEP_COLD void refuse_world_info(const call_info& call, std::string_view fault) {
  call.refuse_launch("", text("the world info ", fault,
                              "; pass the whole value of DeepSpeed's --world_info, unchanged"));
}

/// Parses JSON of the form {"host": [0, 1], ...}.
LOCKSTEP_LAZY
class basic_world_info_parser {
 public:
  basic_world_info_parser(const call_info& call, std::string_view json) noexcept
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
    const std::string_view name = without_user(take_until(rest_, "\""));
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
using world_info_parser = basic_world_info_parser<>;

}  // namespace detail

LOCKSTEP_LAZY_DEFINITION
host_pool decode_world_info(std::string_view encoded, call_site site) {
  const detail::call_info call{"decode_world_info", site};
  if (encoded.size() > detail::longest_text) {
    detail::refuse_world_info(call, detail::text("is over ", detail::longest_text, " bytes long"));
  }
  const detail::base64_result json = detail::decode_base64(detail::plain_text(encoded));
  if (!json.error.empty()) detail::refuse_world_info(call, json.error);
  return detail::world_info_parser(call, json.bytes).parse();
}

}  // namespace lockstep
