// The definitions of tensor/detail/adapters.hpp.
#pragma once

#include <string>

#include "lockstep/tensor/detail/adapters.hpp"

namespace lockstep::detail {

LOCKSTEP_LAZY_DEFINITION
void require_whole_range(const call_info& call, extent_span extents, const char* const* axis_names,
                         std::int64_t held) {
  std::int64_t strides[max_rank];
  if (row_major_strides(call, extents, strides) == held) return;
  call.refuse_shape("the shape", describe_shape(extents, axis_names), "source holds",
                    text(held, " elements"), "view all of it, and slice the view");
}

LOCKSTEP_LAZY_DEFINITION
void require_viewable_rank(const call_info& call, std::int64_t rank) {
  if (rank >= 0 && rank <= max_rank) return;
  call.refuse_shape("the rank of source", text(rank), "a view has",
                    text("0 to ", max_rank, " axes"), "merge some axes");
}

LOCKSTEP_LAZY_DEFINITION
any_view foreign_view(const call_info& call, any_view_args args) {
  std::int64_t strides[max_rank] = {};
  const bool has_elements = row_major_strides(call, args.extents, strides) > 0;
  for (std::size_t i = 0; has_elements && i < args.strides.size(); ++i) {
    if (args.extents[i] > 1) strides[i] = args.strides[i];
  }
  require_addressable(call, args.data, *args.type, args.extents, strides);
  args.strides = {strides, args.extents.size()};
  return any_view(args, call.site);
}

LOCKSTEP_LAZY_DEFINITION
void require_view_of(const call_info& call, const any_view& source, const view_promise& view,
                     const char* read_only_remedy) {
  if (source.space() != view.space) {
    const bool on_host = source.space() == memory_space::host;
    call.refuse("source", on_host ? "in host memory" : "in device memory",
                on_host ? "the view needs device memory, so copy it there or use as_view"
                        : "the view needs host memory, so copy it there or use as_device_view");
  }
  if (source.type() != view.type) {
    call.refuse("source", name_of(source.type()),
                text("the view needs ", name_of(view.type),
                     ", so convert it or ask for its own element type"));
  }
  if (source.extents().size() != view.axis_names.size()) {
    std::string axes;
    for (const char* const name : view.axis_names) {
      axes += text(axes.empty() ? "" : ", ", *name ? name : "?");
    }
    call.refuse_shape("source", source.shape_text(), "the view has axes", text("(", axes, ")"),
                      "name one axis for each extent");
  }
  if (view.writes && !source.is_writable() && source.size() > 0) {
    call.refuse("source", "read-only", text("the view could write to it, so ", read_only_remedy));
  }
}

}  // namespace lockstep::detail
