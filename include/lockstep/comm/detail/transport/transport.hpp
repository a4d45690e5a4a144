// The interfaces that a transport implements. It only carries bytes: the group does every check.
// docs/internals/architecture.md says how the parts fit together.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/comm/detail/checks/failure_record.hpp"
#include "lockstep/comm/detail/checks/flight_ring.hpp"
#include "lockstep/comm/detail/transport/data_plane.hpp"
#include "lockstep/core/detail/checked_size.hpp"

namespace lockstep::detail {

/// Carries failures, and the waits that may be deadlocks, to the whole job. A rank's communicators
/// all share one. No call blocks, and any thread may make one. Ranks are numbered as in the job.
class failure_channel {
 public:
  virtual ~failure_channel() = default;

  /// Fails the job, unless it has failed already.
  virtual void report(const failure_record& failure) noexcept = 0;

  /// The first failure that this rank has reported or received, which never changes; or null. Every
  /// call asks, so it must cost next to nothing.
  [[nodiscard]] virtual const failure_record* first_report() const noexcept = 0;

  /// Takes in what has arrived, for a channel that has no thread or shared memory to do so.
  virtual void poll() {}

  /// Fails the job if a rank is known to have died or been cut off. A rank that waits for its
  /// device calls it, since that rank is in no round which would show the loss.
  virtual void report_dead_ranks() {}

  /// Shows this rank's wait to all the others; null withdraws it. Without these two, ranks that
  /// wait for each other in different groups are reported only at the deadline.
  virtual void publish_wait(const wait_record* /*wait*/) {}
  [[nodiscard]] virtual std::vector<wait_record> published_waits() { return {}; }

  /// Where `rank` keeps its flight record, if that is in memory which this rank can reach.
  [[nodiscard]] virtual flight_ring* record_of(int /*rank*/) const noexcept { return nullptr; }
};

/// The state of a round, in which all ranks exchange their signatures once.
struct round_status {
  bool complete = false;  ///< Every rank has announced it.
  bool mismatch = false;  ///< Some rank's `whole_digest` is not ours.
  bool was_slow = false;  ///< An `await` of no time still took more than some microseconds.
  int straggler = -1;     ///< The last rank that had to be waited for, if any.
};

/// `stopped` is by a signal or a debugger.
enum class liveness : std::uint8_t { alive, stopped, left, dead };

struct missing_rank {
  int rank;
  liveness state = liveness::alive;
};

/// Carries one group's signatures between hosts. Ranks are numbered as in the group. Destroying it
/// tells the others that this rank has left.
class control_plane {
 public:
  virtual ~control_plane() = default;

  /// Starts a round with `partner`, or with `everyone`. Rounds with a partner are counted for each
  /// pair, apart from the group's. `mine` stays as it is until the round is over.
  virtual void announce(const signature& mine, int partner) = 0;

  /// Waits for the round, for about `seconds` at most. It may return sooner, and should if the job
  /// fails. It may spin for some microseconds even for 0. It can be called again once complete.
  virtual round_status await(double seconds) = 0;

  /// Each rank's `signature::plan`, after a complete round of a call with a list, in which all
  /// agreed.
  virtual void read_plans(std::span<plan_order> plans) = 0;

  /// Who has not announced the round, ascending. `left` and `dead` promise that it never will.
  [[nodiscard]] virtual std::vector<missing_rank> absent() = 0;

  /// After `absent`: a rank of the job that is not in this group, but passes its calls on and has
  /// stopped doing so. Else -1.
  [[nodiscard]] virtual int silent_relay() const noexcept { return -1; }

  /// The latest signature known from a rank whose flight record is out of reach. After a mismatch,
  /// that of every rank in the round should soon be known.
  [[nodiscard]] virtual std::optional<signature> last_call(int /*rank*/) { return std::nullopt; }
};

/// 0, 1, ..., size - 1.
LOCKSTEP_LAZY_COLD std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(to_size(size));
  for (int rank = 0; rank < size; ++rank) ranks[to_size(rank)] = rank;
  return ranks;
}

/// The subgroup that this rank is about to join, in a `split`.
struct subgroup {
  std::vector<int> members;      ///< In their new order, as the old group numbers them.
  std::vector<int> job_members;  ///< The same, as the job numbers them.
  int rank;                      ///< This rank's number among them.
  std::int64_t channel;          ///< The same on all members, and on no other group.
};

/// All that a group needs. One object may implement several of the interfaces.
struct transport {
  int rank;
  int size;
  std::shared_ptr<failure_channel> job;  ///< A subgroup's is not used.
  std::shared_ptr<control_plane> control;
  std::shared_ptr<data_plane> host;
  std::shared_ptr<data_plane> device = {};  ///< Without it, device memory is refused.
  /// Every rank of the group calls it, each for its own subgroup, and may communicate through
  /// `coll`. Without it, `split` is refused.
  std::function<transport(const collective_call& coll, const subgroup& part)> split = {};
  /// Whether a second thread may drive the group. If not, asynchronous calls run at once.
  bool allows_worker = true;
  std::string name = {};  ///< For people, such as "shared memory". A subgroup's is not used.
};

}  // namespace lockstep::detail
