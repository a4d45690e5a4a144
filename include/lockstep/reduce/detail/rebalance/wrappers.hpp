// The part of reduce/rebalance.hpp that is compiled in the caller's file. It erases the types of
// the operand and of the result.
#pragma once

#include "lockstep/reduce/detail/result/wrappers.hpp"
#include "lockstep/reduce/rebalance.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_ABI {

/// `rebalance_rows`, or `restore_rows` if `restores` is set.
template <executor Exec>
void exchange_rows(Exec& exec, communicator& comm, const any_view& values,
                   const rebalance_rows_args& args, bool restores, result_ref result,
                   call_site site);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, detail::tensor_argument Source>
auto rebalance_rows(Exec& exec, communicator& comm, const Source& values,
                    const rebalance_rows_args& args, call_site site) {
  detail::tensor_like<Source> result;
  detail::exchange_rows(exec, comm, values, args, /*restores=*/false, detail::result_ref(result),
                        site);
  return result;
}

template <executor Exec, detail::tensor_argument Source>
auto restore_rows(Exec& exec, communicator& comm, const Source& values,
                  const rebalance_rows_args& args, call_site site) {
  detail::tensor_like<Source> result;
  detail::exchange_rows(exec, comm, values, args, /*restores=*/true, detail::result_ref(result),
                        site);
  return result;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
