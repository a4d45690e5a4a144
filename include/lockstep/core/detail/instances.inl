// What implementation.hpp compiles of core/. See detail/instances.inl.

#if LOCKSTEP_HOST_INSTANCES
#include "lockstep/core/detail/aligned_memory_impl.hpp"
#include "lockstep/core/detail/call_info_impl.hpp"
#include "lockstep/core/detail/checked_size_impl.hpp"
#include "lockstep/core/detail/text_impl.hpp"

namespace lockstep::detail {

LOCKSTEP_INSTANTIATE(join_pieces<>);
LOCKSTEP_INSTANTIATE(rank_list<>);
LOCKSTEP_INSTANTIATE(printable<>);
LOCKSTEP_INSTANTIATE(shortened<>);
LOCKSTEP_INSTANTIATE(quote_bytes<>);
LOCKSTEP_INSTANTIATE(refuse_overflow<>);

template std::string call_info::message<>(std::string_view, std::string_view) const;
template void call_info::set_place<>(error&) const;
template void call_info::refuse<>(std::string_view, std::string_view, std::string_view) const;
template void call_info::refuse_shape<>(std::string_view, std::string_view, std::string_view,
                                        std::string_view, std::string_view) const;
template void call_info::refuse_launch<>(std::string_view, std::string_view) const;
template void call_info::refuse_system<>(std::string_view, int) const;

template void* aligned_memory::allocate<>(const call_info&, std::int64_t);

}  // namespace lockstep::detail
#endif
