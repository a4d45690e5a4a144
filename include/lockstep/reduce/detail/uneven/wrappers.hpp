// The part of reduce/uneven.hpp that is compiled in the caller's file. It erases the types of the
// operand and of the result.
#pragma once

#include <utility>

#include "lockstep/reduce/detail/result/wrappers.hpp"
#include "lockstep/reduce/uneven.hpp"

namespace lockstep {
namespace detail {

template <class... Tags>
tagged_view with_tags(const any_view& values, axis_list<Tags...> /*axes*/) noexcept {
  return {values, {&axis_traits<Tags>::name...}};
}

template <class Source>
tagged_view with_tags(const Source& values) noexcept {
  if constexpr (lends_view<const Source>) {
    return with_tags(values, typename lent_view<const Source>::axes{});
  } else {
    return {values, {}};
  }
}

}  // namespace detail

namespace detail::inline LOCKSTEP_ABI {

template <executor Exec>
void pad_erased(Exec& exec, communicator& comm, const tagged_view& values,
                const pad_to_common_args& args, result_ref result, call_site site);

template <executor Exec>
void gather_rows_erased(Exec& exec, communicator& comm, const tagged_view& values,
                        const gather_rows_args& args, gathered_rows<result_ref>& result,
                        call_site site);

}  // namespace detail::inline LOCKSTEP_ABI

inline namespace LOCKSTEP_ABI {

template <executor Exec, detail::tensor_argument Source>
auto pad_to_common(Exec& exec, communicator& comm, const Source& values,
                   const pad_to_common_args& args, call_site site) {
  detail::tensor_like<Source> padded;
  detail::pad_erased(exec, comm, detail::with_tags(values), args, detail::result_ref(padded), site);
  return padded;
}

template <executor Exec, detail::tensor_argument Source>
auto gather_rows(Exec& exec, communicator& comm, const Source& values, const gather_rows_args& args,
                 call_site site) {
  gathered_rows<detail::tensor_like<Source>> result;
  gathered_rows<detail::result_ref> erased{detail::result_ref(result.rows), {}, {}};
  detail::gather_rows_erased(exec, comm, detail::with_tags(values), args, erased, site);
  result.counts = std::move(erased.counts);
  result.lengths = std::move(erased.lengths);
  return result;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
