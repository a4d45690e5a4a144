// What implementation.hpp compiles of tensor/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES
#include "lockstep/tensor/detail/adapters_impl.hpp"
#include "lockstep/tensor/detail/any_view_impl.hpp"
#include "lockstep/tensor/detail/geometry_impl.hpp"
#include "lockstep/tensor/detail/tensor_list_impl.hpp"

namespace lockstep {

template void any_view::assign<>(const any_view_args&, call_site);
template any_view& tensor_list::spill<>(std::size_t);

namespace detail {

LOCKSTEP_INSTANTIATE(describe_shape<>);
LOCKSTEP_INSTANTIATE(row_major_strides<>);
LOCKSTEP_INSTANTIATE(require_addressable<>);
LOCKSTEP_INSTANTIATE(refuse_coordinate<>);
LOCKSTEP_INSTANTIATE(refuse_slice<>);
LOCKSTEP_INSTANTIATE(refuse_fixed_extent<>);
LOCKSTEP_INSTANTIATE(require_whole_range<>);
LOCKSTEP_INSTANTIATE(require_viewable_rank<>);
LOCKSTEP_INSTANTIATE(foreign_view<>);
LOCKSTEP_INSTANTIATE(require_view_of<>);

}  // namespace detail

}  // namespace lockstep
#endif
