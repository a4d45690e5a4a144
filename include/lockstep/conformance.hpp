// The checks that every transport must pass, with no test framework. See docs/guide/transports.md.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "lockstep/comm/split.hpp"
#include "lockstep/conformance/failure.hpp"
#include "lockstep/reduce/agreement.hpp"
#include "lockstep/reduce/async.hpp"
#include "lockstep/reduce/metrics.hpp"
#include "lockstep/reduce/rebalance.hpp"
#include "lockstep/reduce/send.hpp"
#include "lockstep/reduce/uneven.hpp"

namespace lockstep {

/// What a check needs beyond the collectives and their signatures. A transport that lacks something
/// skips the checks that need it.
struct conformance_needs {
  int ranks = 1;                 ///< The fewest ranks.
  bool messages = false;         ///< `send` and `receive`.
  bool subgroups = false;        ///< `split`.
  bool failure_reports = false;  ///< A waiting rank learns of a failure, and can give up.
  bool wait_notes = false;       ///< Ranks learn where the others wait.
};

/// One check of a transport.
template <executor Exec>
struct conformance_check {
  std::string_view name;
  conformance_needs needs;
  /// Every rank calls it with a new communicator for the whole job, of up to 64 ranks, which it may
  /// leave failed. It returns if all is well, and else throws, as a rule a `conformance_failure`.
  std::function<void(Exec&, communicator&)> run;
  /// The options to make that communicator with.
  communicator_options options = {.timeout = 120};
};

inline namespace LOCKSTEP_BUILD {

/// The checks, in the same order on every rank, for operands in `Exec`'s memory.
template <executor Exec = cpu_executor>
[[nodiscard]] std::vector<conformance_check<Exec>> conformance_checks();

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep

// In both modes, since implementation.hpp does not compile the checks.
#include "lockstep/detail/conformance/impl.hpp"
