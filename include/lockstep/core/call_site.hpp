#pragma once

#include <string_view>

#include "lockstep/core/config.hpp"

namespace lockstep {

/// Where a call was made. Every public call takes one as its last, defaulted argument; a wrapper
/// takes its own and forwards it, so that errors and signatures name the wrapper's caller.
/// `file` must stay valid for the duration of the call.
struct call_site {
  const char* file = "";
  int line = 0;

  /// As a default argument, the place of the caller.
  static constexpr call_site here(const char* file = __builtin_FILE(),
                                  int line = __builtin_LINE()) noexcept {
    return {file, line};
  }

  /// The file without its directory, which may differ between the ranks' builds.
  [[nodiscard]] constexpr std::string_view file_name() const noexcept {
    const std::string_view path = file == nullptr ? "" : file;
    return path.substr(path.rfind('/') + 1);
  }
};

}  // namespace lockstep
