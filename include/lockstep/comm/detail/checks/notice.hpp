// What ranks tell the whole job, outside any call. Both records are plain bytes of a fixed size,
// and name ranks as the job numbers them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/detail/checks/signature.hpp"

namespace lockstep::detail {

/// Why the job failed. It is small enough for a network to send without waiting for the receiver.
struct failure_notice {
  enum class cause : std::int32_t { rank_failed, timeout, mismatch };

  cause kind;
  std::int32_t culprit;         ///< If a rank failed.
  call_position position;       ///< Of a mismatch.
  double seconds;               ///< Of a timeout.
  std::int32_t missing[64][2];  ///< Of a timeout: the first runs of ranks, as [begin, end).
  short_text<3072> message;     ///< A rank's reason; else a headline and further lines.

  static failure_notice of_rank(int culprit, std::string_view reason) noexcept {
    return make(cause::rank_failed, culprit, reason);
  }

  static failure_notice of_mismatch(call_position position, std::string_view words) noexcept {
    failure_notice made = make(cause::mismatch, -1, words);
    made.position = position;
    return made;
  }

  /// `ranks` ascend.
  static failure_notice of_timeout(const std::vector<int>& ranks, double seconds,
                                   std::string_view words) noexcept {
    failure_notice made = make(cause::timeout, -1, words);
    made.seconds = seconds;
    std::size_t next = 0;
    for (auto& [begin, end] : made.missing) {
      if (next == ranks.size()) break;
      for (begin = end = ranks[next]; next < ranks.size() && ranks[next] == end; ++next) ++end;
    }
    return made;
  }

 private:
  static failure_notice make(cause kind, int culprit, std::string_view words) noexcept {
    failure_notice made = {};
    made.kind = kind;
    made.culprit = culprit;
    made.message.assign(words);
    return made;
  }
};

LOCKSTEP_COLD peer_failure explain_failure(const call_info& call, int culprit,
                                           std::string_view reason) {
  auto made =
      call.make<peer_failure>(text("rank ", culprit, " failed"), text("\n  its reason: ", reason));
  made.rank = culprit;
  made.reason = reason;
  return made;
}

/// An error from a headline and further lines.
template <class Error>
LOCKSTEP_COLD Error error_from_lines(const call_info& call, std::string_view words) {
  const std::size_t end = std::min(words.find('\n'), words.size());
  return call.make<Error>(words.substr(0, end), words.substr(end));
}

/// Throws the notice as `call`'s error, in a job of `size` ranks.
[[noreturn]] LOCKSTEP_COLD void throw_notice(const call_info& call, const failure_notice& notice,
                                             int size) {
  if (notice.kind == failure_notice::cause::mismatch) {
    auto made = error_from_lines<collective_mismatch>(call, notice.message.view());
    made.sequence = notice.position.sequence;
    throw std::move(made);
  }
  if (notice.kind == failure_notice::cause::timeout) {
    auto made = error_from_lines<timeout_error>(call, notice.message.view());
    made.seconds = notice.seconds;
    for (const auto& [begin, end] : notice.missing) {
      for (int rank = std::max(begin, 0); rank < std::min(end, size); ++rank)
        made.missing.push_back(rank);
    }
    throw std::move(made);
  }
  throw explain_failure(call, notice.culprit, notice.message.view());
}

LOCKSTEP_COLD std::string reason_of(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& cause) {
    return cause.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

/// A rank that is held up: where, and how far it has come on each of its channels.
struct wait_note {
  static constexpr std::size_t most_channels = 64;

  std::int32_t rank;
  std::int32_t partner;   ///< Whom a send or receive awaits; else `everyone`.
  std::int64_t group;     ///< The channel of the call's group.
  std::int32_t awaited;   ///< The first rank that it still misses, or -1.
  std::int32_t channels;  ///< How many it has. Only the first `most_channels` are listed.
  call_position progress[most_channels];
  signature call;
};

}  // namespace lockstep::detail
