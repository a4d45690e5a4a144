// The definitions of tensor/any_view.hpp: a view from what another framework says of its memory.
#pragma once

#include "lockstep/tensor/any_view.hpp"

namespace lockstep {

LOCKSTEP_LAZY_DEFINITION
void any_view::assign(const any_view_args& args, call_site site) {
  data_ = const_cast<void*>(args.data);
  type_ = args.type.value_or(dtype::f32);
  space_ = args.space;
  writable_ = args.writable;
  const detail::call_info call{"any_view", site};
  if (!args.type || static_cast<std::size_t>(type_) >= std::size(detail::dtype_names)) {
    call.refuse("type", args.type ? detail::text(static_cast<int>(type_)) : "missing",
                "give a lockstep::dtype");
  }
  if (args.extents.size() > std::size_t{max_rank}) {
    call.refuse_shape("the shape", detail::describe_shape(args.extents), "a view has at most",
                      detail::text(max_rank, " axes"), "merge some axes");
  }
  if (!args.strides.empty() && args.strides.size() != args.extents.size()) {
    call.refuse_shape("strides", detail::describe_shape(args.strides), "extents is",
                      detail::describe_shape(args.extents), "give one stride for each axis");
  }
  std::int64_t row_major[max_rank] = {};
  size_ = detail::row_major_strides(call, args.extents, row_major);
  const std::int64_t* const steps = args.strides.empty() ? row_major : args.strides.data();
  detail::require_addressable(call, data_, type_, args.extents, steps);
  rank_ = static_cast<std::uint8_t>(args.extents.size());
  for (std::size_t i = 0; i < args.extents.size(); ++i) {
    extents_[i] = args.extents[i];
    strides_[i] = steps[i];
  }
  contiguous_ = detail::is_row_major(args.extents, steps);
}

}  // namespace lockstep
