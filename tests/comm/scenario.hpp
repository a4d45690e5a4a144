// Seeded programs of collectives with one fault, for the fault matrix and the soak.
#pragma once

#include <atomic>
#include <cstdint>
#include <lockstep/comm/communicator.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace ls = lockstep;

enum class fault : std::uint8_t {
  other_call,
  other_count,
  other_dtype,
  other_reduction,
  other_root,
  other_label,
  skipped_call,
  opposite_orders,
  none,
  exception,
  early_return,
  // The rest need processes.
  exit,
  kill,
  kill_in_transfer,
  kill_at_any_moment,
  stop,
};

inline constexpr int fault_count = static_cast<int>(fault::stop) + 1;

/// `launched` ranks are unrelated processes that `connect`, with no parent to watch them.
enum class start : std::uint8_t { threads, forked, launched, mpi };

/// What goes on around the calls in a real job. None of it may change a result or an error.
struct surroundings {
  bool has_workers = false;  ///< Ranks fork children that return, throw, or outlive them.
  bool has_overlap = false;  ///< A plan is reduced asynchronously during each call.
  bool has_closed_streams = false;
  bool has_few_descriptors = false;
  bool has_signals = false;
  bool is_suspended = false;   ///< The whole job is stopped for longer than its timeout.
  int ranks_on_a_machine = 0;  ///< 0 for one machine.
};

struct scenario {
  std::int64_t seed;
  start way;
  int ranks;
  fault kind;
  surroundings around = {};
  double short_timeout = 1;  ///< For a rank or a job that is stopped.

  /// With a fault that `way` allows.
  static scenario random(std::int64_t seed, start way, int ranks);

  [[nodiscard]] int victim() const;
  [[nodiscard]] ls::communicator_options options() const;
  [[nodiscard]] std::string describe() const;
};

/// What one rank writes down, in memory that outlives it.
struct rank_log {
  std::atomic<double> fault_at;  ///< When it came to the faulty call, or died.
  std::atomic<double> error_at;
  std::atomic<bool> has_passed;
  std::atomic<bool> is_over;  ///< Ends the children that the rank has forked.
  char complaint[4096];
};

/// Plays one rank's part, and judges each result and the error that ends it. A victim may throw.
void perform(const scenario& plan, ls::communicator& comm, rank_log& log);

/// The conformance suite for the CPU, compiled once for all programs.
struct named_check {
  std::string_view name;
  int least_ranks;
  ls::communicator_options options;
  std::function<void(ls::communicator&)> run;
  bool suits_any_transport = false;
};

std::vector<named_check> cpu_checks();

/// An all-reduce of `count` int64 on each rank, which throws if the result is wrong.
void check_all_reduce(ls::communicator& comm, std::int64_t count);

/// Sums floats whose result shows the order of the ranks, of which there must be three or more.
void check_rank_order(ls::communicator& comm);
