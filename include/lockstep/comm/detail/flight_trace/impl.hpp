// The definitions of comm/flight_trace.hpp: they write flight records as trace events in JSON.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "lockstep/comm/detail/checks/checked_group.hpp"
#include "lockstep/comm/flight_trace.hpp"
#include "lockstep/core/detail/codec/json.hpp"
#include "lockstep/core/detail/whole_file.hpp"

namespace lockstep {
namespace detail {

/// Each rank is a process of the trace, and each of its groups a thread.
LOCKSTEP_LAZY
class trace_writer {
 public:
  explicit trace_writer(const job_state& job) : started_at_(job.started_at()) {
    for (int rank = 0; rank < job.size(); ++rank) {
      if (const flight_ring* const record = job.record_of(rank)) {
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
        (now_.time - started_at_.time) /
        static_cast<double>(std::max<std::int64_t>(1, now_.tick - started_at_.tick));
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

  /// An arrow from a waiting call to the awaited rank's arrival. It must point forward in time, or
  /// Perfetto would reverse it.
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

  clock_sample started_at_;
  clock_sample now_ = clock_sample::take();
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

LOCKSTEP_LAZY_DEFINITION
std::string flight_trace(const communicator& comm) {
  using namespace detail;
  const checked_group* const checked = as_checked(access::internals(comm).get());
  const failure_record* const first = checked ? checked->job().failures().first_report() : nullptr;
  const std::string failure =
      first == nullptr
          ? "null"
          : json_string(text(first->culprit < 0 ? "" : text("rank ", first->culprit, " failed: "),
                             first->message.view()));
  return text(R"({"otherData":{"format":"lockstep flight record","version":1,"failure":)", failure,
              "},\n\"traceEvents\":[", checked ? trace_writer<>(checked->job()).events() : "",
              "\n]}\n");
}

LOCKSTEP_LAZY_DEFINITION
void write_flight_trace(const communicator& comm, const std::string& path, call_site site) {
  detail::write_whole_file({"write_flight_trace", site}, path, flight_trace(comm));
}

}  // namespace lockstep
