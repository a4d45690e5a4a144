// Point-to-point messages, with the checks of a collective.
#pragma once

#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/operands.hpp"

namespace lockstep {

struct send_args {
  integer to;                   ///< The receiver's rank.
  std::string_view label = {};  ///< The receive's must be the same.
};

inline namespace LOCKSTEP_ABI {

/// Sends `values` to one rank, and always waits for its `receive`. So a program that needs messages
/// to be buffered fails at any size, with an error that names the ranks which wait for each other.
/// The two must agree on dtype, shape, label and scope. The other ranks take no part.
template <executor Exec>
void send(Exec& exec, communicator& comm, const collective_input<typename Exec::space>& values,
          const send_args& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct receive_args {
  integer from;                 ///< The sender's rank.
  std::string_view label = {};  ///< The send's must be the same.
};

inline namespace LOCKSTEP_ABI {

/// Replaces `values` by what that rank sends next to this one.
template <executor Exec>
void receive(Exec& exec, communicator& comm, const collective_output<typename Exec::space>& values,
             const receive_args& args, call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/send/impl.hpp"
#endif
