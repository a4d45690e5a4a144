// A digest of named tensors that is the same in any layout, and the check of replicas by it.
#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/named_tensor.hpp"

namespace lockstep {

struct check_replicas_args {
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// A digest of the tensors' names, dtypes, shapes and bits. It does not depend on their order,
/// strides, ties or executor, and the digests of disjoint parts add up, modulo 2^64, to that of
/// their whole. It finds accidents, not attacks. It waits for a device.
template <executor Exec>
[[nodiscard]] std::uint64_t weight_digest(Exec& exec, const named_tensors& tensors,
                                          call_site site = call_site::here());

/// Returns `weight_digest` if all ranks' tensors have the same bits, and otherwise throws
/// `replica_mismatch`, after which the communicator is still usable. Ranks list the same names, in
/// any order. It waits for a device.
template <executor Exec>
std::uint64_t check_replicas(Exec& exec, communicator& comm, const named_tensors& tensors,
                             const check_replicas_args& args = {},
                             call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/digest/impl.hpp"
#endif
