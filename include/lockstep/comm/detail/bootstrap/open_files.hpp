// What a rendezvous does when its process runs out of descriptors.
#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <string>
#include <string_view>

#include "lockstep/core/detail/text.hpp"

namespace lockstep::detail {

/// For how many seconds it goes on telling callers the cause, so that none waits for its deadline.
inline constexpr double time_to_come = 3;

inline bool is_lack_of_files(int code) noexcept { return code == EMFILE || code == ENFILE; }

/// `served` says for what this process, which is `rank`, needs a file each.
LOCKSTEP_LAZY_COLD std::string describe_lack_of_files(int rank, std::string_view served) {
  rlimit limit = {};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return text("rank ", rank, " needs an open file for each ", served, ", but may have ",
              limit.rlim_cur, " in all; raise `ulimit -n`");
}

}  // namespace lockstep::detail
