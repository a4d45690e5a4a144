// The name and place of the public call in progress, and the builders of its errors.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/call_site.hpp"
#include "lockstep/core/detail/text.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// For the few constructors that cannot take their caller's place.
inline constexpr call_site nowhere{"", 0};

/// The public call in progress. Every message is built here, so that all have one form.
struct call_info {
  const char* operation;
  call_site site;

  /// `what` becomes one line, whatever it holds. `details` are further lines, each starting with a
  /// line break, so the caller makes any user's text in them `printable`.
  template <class Error>
  [[nodiscard]] LOCKSTEP_COLD Error make(std::string_view what,
                                         std::string_view details = "") const {
    Error made(message(what, details));
    set_place(made);
    return made;
  }

  /// Throws `argument_error`: "<argument> is <value>; <remedy>"
  LOCKSTEP_LAZY_COLD [[noreturn]] void refuse(std::string_view argument, std::string_view value,
                                              std::string_view remedy) const;

  /// Throws `shape_error`: "<argument> is <actual> but <rule> <expected>; <remedy>"
  LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_shape(std::string_view argument,
                                                    std::string_view actual, std::string_view rule,
                                                    std::string_view expected,
                                                    std::string_view remedy) const;

  /// Throws `launch_error`. `setting` is the environment variable at fault, or empty.
  LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_launch(std::string_view setting,
                                                     std::string_view what) const;

  /// Throws `launch_error` for a system call that failed with the `errno` of `code`.
  LOCKSTEP_LAZY_COLD [[noreturn]] void refuse_system(std::string_view attempt, int code) const;

 private:
  LOCKSTEP_LAZY_COLD [[nodiscard]] std::string message(std::string_view what,
                                                       std::string_view details) const;
  LOCKSTEP_LAZY_COLD void set_place(error& made) const;
};

}  // namespace lockstep::detail

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/core/detail/call_info_impl.hpp"
#endif
