// Padding and gathering for ranks whose operands differ in length.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/comm/communicator.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/reduce/detail/uneven/types.hpp"
#include "lockstep/reduce/result.hpp"
#include "lockstep/tensor/operands.hpp"
#include "lockstep/tensor/padding_value.hpp"

namespace lockstep {

/// An axis, as a tag such as `axis::seq{}` or as an index; -1 is the last.
using axis_selector = detail::axis_field;

struct pad_to_common_args {
  axis_selector axis = -1;  ///< The one to pad.
  element_value pad_value = 0;
  lockstep::side side = lockstep::side::right;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

inline namespace LOCKSTEP_ABI {

/// A copy of `values`, padded along one axis to the longest extent that any rank has there.
/// The ranks may differ along that axis and the first, and may be empty. The result is a `tensor`
/// for a typed operand on the host, and otherwise an `any_tensor`.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto pad_to_common(Exec& exec, communicator& comm, const Source& values,
                                 const pad_to_common_args& args = {},
                                 call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

struct gather_rows_args {
  /// The axis that may differ besides the first. It is padded to the longest.
  axis_selector axis = -1;
  /// Without it, the ranks may differ only in their number of rows.
  std::optional<element_value> pad_value = {};
  lockstep::side side = lockstep::side::right;
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// What `gather_rows` returns.
template <class Tensor>
struct gathered_rows {
  Tensor rows;                        ///< Rank 0's rows, then rank 1's, and so on.
  std::vector<std::int64_t> counts;   ///< How many rows each rank gave.
  std::vector<std::int64_t> lengths;  ///< Each rank's extent along `axis`, before padding.
};

inline namespace LOCKSTEP_ABI {

/// Every rank's rows, joined along the first axis in rank order, on every rank. The ranks may have
/// different numbers of rows, or none; with a `pad_value`, they may differ along `axis` too.
template <executor Exec, detail::tensor_argument Source>
[[nodiscard]] auto gather_rows(Exec& exec, communicator& comm, const Source& values,
                               const gather_rows_args& args = {},
                               call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#include "lockstep/reduce/detail/uneven/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/reduce/detail/uneven/impl.hpp"
#endif
