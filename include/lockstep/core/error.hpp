// The errors that lockstep throws. Each has its facts as fields and a message that can stand alone.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/core/call_site.hpp"
#include "lockstep/core/detail/text.hpp"

namespace lockstep {

/// The base of every error that lockstep throws.
class LOCKSTEP_SHARED error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  std::string operation;  ///< The public call that failed, such as "whiten".
  std::string file;       ///< The caller's file, without its directory.
  int line = 0;           ///< The caller's line.
};

/// An argument has a value, type or address that the call cannot take.
class LOCKSTEP_SHARED argument_error : public error {
 public:
  using error::error;
  std::string argument;
  std::string value;
};

/// An operand's extents are impossible, or disagree with another operand's.
class LOCKSTEP_SHARED shape_error : public error {
 public:
  using error::error;
  std::string argument;
  std::string actual;
  std::string expected;
};

/// An index lies outside [0, bound).
class LOCKSTEP_SHARED index_error : public error {
 public:
  using error::error;
  std::string table;         ///< What the index points into.
  std::int64_t row = -1;     ///< The batch row that holds the index, or -1 if there is none.
  std::int64_t column = -1;  ///< Its place in that row, or -1.
  std::int64_t value = 0;
  std::int64_t bound = 0;
};

/// The ranks entered different calls, and none of those has changed an output. Every rank of the
/// job throws it.
class LOCKSTEP_SHARED collective_mismatch : public error {
 public:
  using error::error;
  /// The call's number on its communicator, from 1; or 0 if ranks wait for each other in a ring.
  std::int64_t sequence = 0;
  /// What each rank of the group called, and where; "" for one that had not come. The list is empty
  /// on a rank that has only been told.
  std::vector<std::string> calls;
};

/// A rank threw, aborted, left or died.
class LOCKSTEP_SHARED peer_failure : public error {
 public:
  using error::error;
  int rank = -1;
  std::string reason;
};

/// Some ranks had not arrived at the deadline.
class LOCKSTEP_SHARED timeout_error : public error {
 public:
  using error::error;
  std::vector<int> missing;
  double seconds = 0;
};

/// The environment is contradictory, or the ranks could not meet.
class LOCKSTEP_SHARED launch_error : public error {
 public:
  using error::error;
  std::string setting;  ///< The environment variable at fault, if one is.
};

namespace detail {

/// The public call in progress. Every message is built here, so that all have one form.
struct call_info {
  const char* operation;
  call_site site;

  /// `details` are further lines, each starting with a line break.
  template <class Error>
  [[nodiscard]] LOCKSTEP_COLD Error make(std::string_view what,
                                         std::string_view details = "") const {
    const std::string place =
        site.line == 0 ? "" : text(" (called at ", site.file_name(), ":", site.line, ")");
    Error made(text("lockstep::", operation, ": ", what, place, details));
    made.operation = operation;
    made.file = site.file_name();
    made.line = site.line;
    return made;
  }

  /// "<argument> is <value>; <remedy>"
  [[noreturn]] LOCKSTEP_COLD void refuse(std::string_view argument, std::string_view value,
                                         std::string_view remedy) const {
    auto made = make<argument_error>(text(argument, " is ", value, "; ", remedy));
    made.argument = argument;
    made.value = value;
    throw std::move(made);
  }

  /// "<argument> is <actual> but <rule> <expected>; <remedy>"
  [[noreturn]] LOCKSTEP_COLD void refuse_shape(std::string_view argument, std::string_view actual,
                                               std::string_view rule, std::string_view expected,
                                               std::string_view remedy) const {
    auto made = make<shape_error>(
        text(argument, " is ", actual, " but ", rule, " ", expected, "; ", remedy));
    made.argument = argument;
    made.actual = actual;
    made.expected = expected;
    throw std::move(made);
  }

  [[noreturn]] LOCKSTEP_COLD void refuse_launch(std::string_view setting,
                                                std::string_view what) const {
    auto made = make<launch_error>(what);
    made.setting = setting;
    throw std::move(made);
  }

  /// Reports a failed system call by its `errno`.
  [[noreturn]] LOCKSTEP_COLD void refuse_system(std::string_view attempt, int code) const {
    refuse_launch("", text("cannot ", attempt, ": ", std::generic_category().message(code),
                           "; check the limits on memory, open files and processes"));
  }
};

}  // namespace detail
}  // namespace lockstep
