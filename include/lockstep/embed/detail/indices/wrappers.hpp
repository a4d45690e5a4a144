// The part of embed/bounded_indices.hpp that is compiled in the caller's file.
#pragma once

#include <type_traits>

#include "lockstep/embed/bounded_indices.hpp"

namespace lockstep {
namespace detail {

template <class Space>
bounded_field<Space>::bounded_field(const bounded_indices& indices)
    : index_input<Space>(any_view{}) {
  static_assert(std::is_same_v<Space, host>, "lockstep: bounded_indices are in host memory");
  const auto& copy = access::internals(indices);
  bound_ = copy.bound;
  if (copy.cu_seqlens.empty()) {
    this->values = view<const std::int64_t, axis::batch, axis::seq>(copy.values.data(), copy.rows,
                                                                    copy.longest);
  } else {
    this->values = copy.values;
    this->cu_seqlens = any_view(copy.cu_seqlens);
  }
}

LOCKSTEP_LAZY
bounded_indices check_and_copy(const bound_indices_args<host>& args, call_site site);

}  // namespace detail

template <executor Exec>
bounded_indices bound_indices(Exec& /*exec*/, const bound_indices_args<typename Exec::space>& args,
                              call_site site) {
  static_assert(std::is_same_v<typename Exec::space, host>,
                "lockstep: on a device every kernel checks its own indices; pass them as they are");
  return detail::check_and_copy(args, site);
}

}  // namespace lockstep
