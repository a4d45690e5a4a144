// The flight record in the trace-event format, which Perfetto and chrome://tracing open.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/core/detail/whole_file.hpp"

namespace lockstep {
namespace detail {

/// The length of the UTF-8 sequence of several bytes with which `bytes` starts, or 0.
LOCKSTEP_LAZY
std::size_t multibyte_length(std::string_view bytes) noexcept {
  const auto at = [&](std::size_t i) {
    return static_cast<unsigned char>(i < bytes.size() ? bytes[i] : 0);
  };
  const std::size_t length = at(0) < 0xc2 || at(0) > 0xf4 ? 0
                             : at(0) < 0xe0               ? 2
                             : at(0) < 0xf0               ? 3
                                                          : 4;
  for (std::size_t i = 1; i < length; ++i) {
    if ((at(i) & 0xc0) != 0x80) return 0;
  }
  const bool is_overlong = (at(0) == 0xe0 && at(1) < 0xa0) || (at(0) == 0xf0 && at(1) < 0x90);
  const bool is_no_character = (at(0) == 0xed && at(1) >= 0xa0) || (at(0) == 0xf4 && at(1) >= 0x90);
  return is_overlong || is_no_character ? 0 : length;
}

/// Bytes that are not UTF-8, as where a label was cut, become U+FFFD.
LOCKSTEP_COLD std::string json_string(std::string_view bytes) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string out = "\"";
  while (!bytes.empty()) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    const std::size_t length = byte < 0x80 ? 1 : multibyte_length(bytes);
    if (length == 0) {
      out += "\\ufffd";
    } else if (byte < ' ' || byte == '"' || byte == '\\') {
      out += {'\\', 'u', '0', '0', hex[byte / 16], hex[byte % 16]};
    } else {
      out += bytes.substr(0, length);
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

LOCKSTEP_LAZY
class trace_writer {
 public:
  explicit trace_writer(const job_state& member) : joined_at_(member.joined_at()) {
    for (int rank = 0; rank < member.size(); ++rank) {
      if (const flight_ring* const record = member.record_of(rank)) {
        records_[rank] = record->last(flight_ring::capacity);
      }
    }
    for (const auto& [rank, calls] : records_) {
      for (const recorded_call& past : calls) entries_[key_of(rank, past)] = past.entered;
    }
    for (const auto& [rank, calls] : records_) add_rank(rank, calls);
    // Last, since Perfetto ties an arrow only to the calls of its microsecond that it has read.
    for (const auto& [rank, calls] : records_) {
      for (const recorded_call& past : calls) add_arrow(rank, past);
    }
  }

  [[nodiscard]] const std::string& events() const noexcept { return events_; }

 private:
  using key = std::tuple<int, std::int64_t, std::int64_t>;

  static key key_of(int rank, const recorded_call& past) noexcept {
    return {rank, past.call.position.channel, past.call.position.sequence};
  }

  /// Whole microseconds since 1970, so that the traces of several machines line up.
  [[nodiscard]] std::int64_t stamp(std::int64_t tick) const noexcept {
    const double seconds_a_tick =
        (now_.time - joined_at_.time) /
        static_cast<double>(std::max<std::int64_t>(1, now_.tick - joined_at_.tick));
    return written_at_ + std::llround(static_cast<double>(tick - now_.tick) * seconds_a_tick * 1e6);
  }

  [[nodiscard]] std::int64_t end_of(const recorded_call& past) const noexcept {
    return stamp(std::max(past.entered, past.left == 0 ? now_.tick : past.left));
  }

  void add(std::string_view phase, int rank, int track, std::string_view fields) {
    events_ += text(events_.empty() ? "" : ",", "\n", R"({"ph":")", phase, R"(","pid":)", rank + 1,
                    ",\"tid\":", track, ",", fields, "}");
  }

  void add_name(std::string_view of, int rank, int track, std::string_view name) {
    add("M", rank, track,
        text(R"("name":")", of, R"(_name","args":{"name":)", json_string(name), "}"));
  }

  /// Groups may be used at once, so each has a track. Its number is unique in the job.
  int track_of(int rank, const signature& call) {
    const std::string group(call.group.view());
    const auto [found, is_new] = tracks_.try_emplace({rank, group}, 0);
    if (is_new) {
      found->second = (rank + 1) * 1000 + ++track_counts_[rank];
      add_name("thread", rank, found->second, group.empty() ? "all ranks" : group);
    }
    return found->second;
  }

  void add_rank(int rank, const std::vector<recorded_call>& calls) {
    add_name("process", rank, 0, text("rank ", rank));
    for (const recorded_call& past : calls) {
      const int track = track_of(rank, past.call);
      const bool is_open = past.left == 0;
      const std::int64_t begin = stamp(past.entered);
      add("X", rank, track,
          text(R"("cat":"lockstep","name":)", json_string(past.call.operation.view()),
               ",\"ts\":", begin, ",\"dur\":", end_of(past) - begin, R"(,"args":{"rank":)", rank,
               ",\"sequence\":", past.call.position.sequence, ",\"call\":",
               json_string(past.call.describe()), ",\"ended\":", is_open ? "false" : "true",
               past.awaited < 0 ? "" : text(",\"waited_for\":", past.awaited), "}"));
    }
  }

  /// To the awaited rank, when it came. Perfetto would turn round one that left the later call.
  void add_arrow(int rank, const recorded_call& past) {
    const auto came = entries_.find(key_of(past.awaited, past));
    if (came == entries_.end()) return;
    const std::int64_t came_at = stamp(came->second);
    // A rank reads the clock after it has woken the others, who may have left the call by then.
    const std::int64_t starts_at = std::min(came_at, end_of(past) - 1);
    if (starts_at <= stamp(past.entered)) return;
    const std::string arrow =
        text(R"("cat":"lockstep","name":"awaited","id":)", ++arrows_, ",\"ts\":");
    add("s", rank, track_of(rank, past.call), text(arrow, starts_at));
    add("f", past.awaited, track_of(past.awaited, past.call), text(arrow, came_at, R"(,"bp":"e")"));
  }

  moment joined_at_;
  moment now_;
  std::int64_t written_at_ = std::chrono::duration_cast<std::chrono::microseconds>(
                                 std::chrono::system_clock::now().time_since_epoch())
                                 .count();
  std::map<int, std::vector<recorded_call>> records_;
  std::map<key, std::int64_t> entries_;
  std::map<std::pair<int, std::string>, int> tracks_;
  std::map<int, int> track_counts_;
  std::int64_t arrows_ = 0;
  std::string events_;
};

}  // namespace detail

/// The last 256 calls of this rank and of those that share its memory, dead ones included, as JSON.
/// It does not communicate, so it works after a failure, and from any thread.
LOCKSTEP_LAZY
[[nodiscard]] std::string flight_trace(const communicator& comm) {
  using namespace detail;
  const checked_group* const joined = as_checked(access::internals(comm).get());
  const failure_notice* const notice = joined ? joined->job().failures().first_report() : nullptr;
  const std::string failure =
      notice == nullptr
          ? "null"
          : json_string(text(notice->culprit < 0 ? "" : text("rank ", notice->culprit, " failed: "),
                             notice->message.view()));
  return text(R"({"otherData":{"format":"lockstep flight record","version":1,"failure":)", failure,
              "},\n\"traceEvents\":[", joined ? trace_writer<>(joined->job()).events() : "",
              "\n]}\n");
}

/// Writes `flight_trace` to a file, whole or not at all, so several ranks may name the same one.
/// Throws `argument_error` if it cannot.
LOCKSTEP_LAZY
void write_flight_trace(const communicator& comm, const std::string& path,
                        call_site site = call_site::here()) {
  detail::write_whole_file({"write_flight_trace", site}, path, flight_trace(comm));
}

}  // namespace lockstep
