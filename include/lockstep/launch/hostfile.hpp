// Reads the hostfiles of DeepSpeed, Open MPI and MPICH.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lockstep/launch/hosts.hpp"

namespace lockstep {

struct hostfile_args {
  hostfile_dialect dialect = hostfile_dialect::any;  ///< Whose syntax applies.
  /// The slots of a host that one line names without a count. Open MPI would count its cores.
  std::optional<int> default_slots = {};
};

/// The hosts in a hostfile's text, without those that have no slot. Line ends, byte-order marks,
/// blanks, comments and letter case do not matter.
///
/// Throws `launch_error`, with the line and the cause, for anything malformed or ambiguous.
LOCKSTEP_LAZY
[[nodiscard]] host_pool parse_hostfile(std::string_view contents, const hostfile_args& args = {},
                                       call_site site = call_site::here());

/// `parse_hostfile` of the file at `path`. Also throws `launch_error` if the file cannot be read or
/// is longer than 1 MiB.
LOCKSTEP_LAZY
[[nodiscard]] host_pool read_hostfile(const std::string& path, const hostfile_args& args = {},
                                      call_site site = call_site::here());

}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/launch/detail/hostfile/impl.hpp"
#endif
