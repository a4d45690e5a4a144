// Allocating the tensor that a collective returns, once its shape is known.
#pragma once

#include <cstdint>

#include "lockstep/reduce/detail/local/cpu.hpp"
#include "lockstep/reduce/detail/result/wrappers.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// Gives `result` these extents and the dtype and space of `like`, and returns a view of it. Its
/// elements are not set.
template <class Engine>
any_view make_result(const call_info& call, Engine& engine, result_ref result, const any_view& like,
                     extent_span extents) {
  if (result.resize != nullptr) return result.resize(result.target, extents, call.site);
  std::int64_t strides[max_rank];
  const std::int64_t count = row_major_strides(call, extents, strides);
  const auto memory =
      allocate_result(call, engine, checked_multiply(call, count, size_of(like.type())));
  const any_view all(any_view_args{.data = memory.get(),
                                   .type = like.type(),
                                   .extents = extents,
                                   .space = like.space(),
                                   .writable = true});
  *static_cast<any_tensor*>(result.target) = {memory, all};
  return all;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
