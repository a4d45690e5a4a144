// The file and line of a call, which errors quote.
#pragma once

#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// Where a call was made. Every public call takes one as its last, defaulted argument; a wrapper
/// takes its own and forwards it, so that errors and signatures name the wrapper's caller.
/// `file` must stay valid for the duration of the call.
struct call_site {
  const char* file;
  int line;

  /// As a default argument, `call_site site = {}` is the place of the caller.
  constexpr call_site(const char* file_path = __builtin_FILE(),
                      int line_number = __builtin_LINE()) noexcept
      : file(file_path), line(line_number) {}

  /// The same, by name.
  static constexpr call_site here(const char* file_path = __builtin_FILE(),
                                  int line_number = __builtin_LINE()) noexcept {
    return {file_path, line_number};
  }

  /// The file without its directory, which may differ between the ranks' builds.
  [[nodiscard]] constexpr std::string_view file_name() const noexcept {
    const std::string_view path = file == nullptr ? "" : file;
    return path.substr(path.rfind('/') + 1);
  }
};

}  // namespace lockstep
