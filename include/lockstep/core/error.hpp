// The errors that lockstep throws. Each has its facts as fields and a message that can stand alone.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/core/call_site.hpp"

namespace lockstep {

/// The base of every error that lockstep throws. `what()` is valid UTF-8. In the user's text that
/// it quotes, control characters, line breaks and bytes that are not UTF-8 appear as `\xNN`.
class LOCKSTEP_SHARED error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  std::string operation;  ///< The public call that failed, such as "whiten".
  std::string file;       ///< The caller's file, without its directory.
  int line = 0;           ///< The caller's line.

 private:
  // Each type lists the fields that it adds, so that `run_processes` can copy them from a child.
  friend void for_each_field(error& /*e*/, auto& /*visit*/) {}
};

/// An argument has a value, type or address that the call cannot take.
class LOCKSTEP_SHARED argument_error : public error {
 public:
  using error::error;
  std::string argument;  ///< Its name.
  std::string value;     ///< As the message shows it.

 private:
  friend void for_each_field(argument_error& e, auto& visit) { visit(e.argument, e.value); }
};

/// An operand's extents are impossible, or disagree with another operand's.
class LOCKSTEP_SHARED shape_error : public error {
 public:
  using error::error;
  std::string argument;  ///< The operand's name.
  std::string actual;
  std::string expected;

 private:
  friend void for_each_field(shape_error& e, auto& visit) {
    visit(e.argument, e.actual, e.expected);
  }
};

/// An index lies outside [0, bound).
class LOCKSTEP_SHARED index_error : public error {
 public:
  using error::error;
  std::string table;         ///< What the index points into.
  std::int64_t row = -1;     ///< The batch row that holds the index, or -1 if there is none.
  std::int64_t column = -1;  ///< Its place in that row, or -1.
  std::int64_t value = 0;    ///< The index.
  std::int64_t bound = 0;

 private:
  friend void for_each_field(index_error& e, auto& visit) {
    visit(e.table, e.row, e.column, e.value, e.bound);
  }
};

/// The ranks entered different calls, and none of those has changed an output. Every rank of the
/// job throws it.
class LOCKSTEP_SHARED collective_mismatch : public error {
 public:
  using error::error;
  /// The call's number on its communicator, from 1; or 0 if ranks wait for each other in a cycle.
  std::int64_t sequence = 0;
  /// What each rank of the group called, and where; "" for one that had not come or whose call is
  /// not known. The list is empty on a rank that only heard of the mismatch from another.
  std::vector<std::string> calls;

 private:
  friend void for_each_field(collective_mismatch& e, auto& visit) { visit(e.sequence, e.calls); }
};

/// Ranks that should hold equal tensors do not. Every rank throws it.
class LOCKSTEP_SHARED replica_mismatch : public error {
 public:
  using error::error;
  std::string tensor;  ///< By name, the first that differs.
  /// Its first element that differs, in row-major order of the whole tensor.
  std::int64_t element = -1;
  /// The ranks that differ from the majority there. It is empty if there is no majority.
  std::vector<int> ranks;

 private:
  friend void for_each_field(replica_mismatch& e, auto& visit) {
    visit(e.tensor, e.element, e.ranks);
  }
};

/// A rank threw, aborted, left or died.
class LOCKSTEP_SHARED peer_failure : public error {
 public:
  using error::error;
  int rank = -1;       ///< The one that failed, as the whole job numbers it.
  std::string reason;  ///< Not escaped. A long one may be cut, and then ends with "...".

 private:
  friend void for_each_field(peer_failure& e, auto& visit) { visit(e.rank, e.reason); }
};

/// Some ranks had not arrived at the deadline.
class LOCKSTEP_SHARED timeout_error : public error {
 public:
  using error::error;
  std::vector<int> missing;  ///< The ranks that had not arrived.
  double seconds = 0;

 private:
  friend void for_each_field(timeout_error& e, auto& visit) { visit(e.missing, e.seconds); }
};

/// The environment is contradictory, or the ranks could not meet.
class LOCKSTEP_SHARED launch_error : public error {
 public:
  using error::error;
  std::string setting;  ///< The environment variable at fault, if one is.

 private:
  friend void for_each_field(launch_error& e, auto& visit) { visit(e.setting); }
};

}  // namespace lockstep

// How the library builds these errors.
#include "lockstep/core/detail/call_info.hpp"
