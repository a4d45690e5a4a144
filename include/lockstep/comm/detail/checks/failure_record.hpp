// The two records that a rank sends to the whole job outside any round: why the job failed, and
// where the rank waits. Both are plain bytes of a fixed size, and number ranks as the job does.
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
struct failure_record {
  enum class cause : std::int32_t { rank_failed, timeout, mismatch };

  cause kind;
  bool is_users_text;           ///< If so, a line break in `message` starts no line.
  std::int32_t culprit;         ///< If a rank failed.
  call_position position;       ///< Of a mismatch.
  double seconds;               ///< Of a timeout.
  std::int32_t missing[64][2];  ///< Of a timeout: the first runs of ranks, as [begin, end).
  short_text<3072> message;     ///< A rank's reason; else a headline and further lines.

  static failure_record of_rank(int culprit, std::string_view reason,
                                bool is_users_text = false) noexcept {
    failure_record made = make(cause::rank_failed, culprit, reason);
    made.is_users_text = is_users_text;
    return made;
  }

  static failure_record of_mismatch(call_position position, std::string_view message) noexcept {
    failure_record made = make(cause::mismatch, -1, message);
    made.position = position;
    return made;
  }

  /// `ranks` ascend.
  LOCKSTEP_COLD static failure_record of_timeout(const std::vector<int>& ranks, double seconds,
                                                 std::string_view message) noexcept {
    failure_record made = make(cause::timeout, -1, message);
    made.seconds = seconds;
    std::size_t next = 0;
    for (auto& [begin, end] : made.missing) {
      if (next == ranks.size()) break;
      for (begin = end = ranks[next]; next < ranks.size() && ranks[next] == end; ++next) ++end;
    }
    return made;
  }

 private:
  LOCKSTEP_COLD static failure_record make(cause kind, int culprit,
                                           std::string_view message) noexcept {
    failure_record made = {};
    made.kind = kind;
    made.culprit = culprit;
    made.message.assign(message);
    return made;
  }
};

/// The error that says that rank `culprit` failed.
LOCKSTEP_LAZY_COLD peer_failure explain_failure(const call_info& call, int culprit,
                                                std::string_view reason,
                                                bool is_users_text = false) {
  auto made = call.make<peer_failure>(text("rank ", culprit, " failed"),
                                      text("\n  its reason: ", printable(reason, !is_users_text)));
  made.rank = culprit;
  made.reason = reason;
  return made;
}

/// An error from a headline and further lines.
template <class Error>
LOCKSTEP_COLD Error error_from_lines(const call_info& call, std::string_view message) {
  const std::size_t end = std::min(message.find('\n'), message.size());
  return call.make<Error>(message.substr(0, end), message.substr(end));
}

/// Throws the failure as `call`'s error, in a job of `size` ranks.
LOCKSTEP_LAZY_COLD [[noreturn]] void throw_failure(const call_info& call,
                                                   const failure_record& failure, int size) {
  if (failure.kind == failure_record::cause::mismatch) {
    auto made = error_from_lines<collective_mismatch>(call, failure.message.view());
    made.sequence = failure.position.sequence;
    throw std::move(made);
  }
  if (failure.kind == failure_record::cause::timeout) {
    auto made = error_from_lines<timeout_error>(call, failure.message.view());
    made.seconds = failure.seconds;
    for (const auto& [begin, end] : failure.missing) {
      for (int rank = std::max(begin, 0); rank < std::min(end, size); ++rank)
        made.missing.push_back(rank);
    }
    throw std::move(made);
  }
  throw explain_failure(call, failure.culprit, failure.message.view(), failure.is_users_text);
}

LOCKSTEP_LAZY_COLD std::string reason_of(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& cause) {
    return cause.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

/// Only an error that lockstep made names an operation.
LOCKSTEP_LAZY_COLD bool is_users_exception(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const error& cause) {
    return cause.operation.empty();
  } catch (...) {
    return true;
  }
}

/// Where a rank waits, and how many calls it has issued on each of its channels. See deadlock.hpp.
struct wait_record {
  static constexpr std::size_t most_channels = 64;

  std::int32_t rank;
  std::int32_t partner;   ///< Whom a send or receive awaits; else `everyone`.
  std::int64_t group;     ///< The channel of the call's group.
  std::int32_t awaited;   ///< The first rank that it still waits for, or -1.
  std::int32_t channels;  ///< How many it has. Only the first `most_channels` are listed.
  call_position progress[most_channels];
  signature call;
};

}  // namespace lockstep::detail
