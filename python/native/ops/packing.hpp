// Between tensors and the aligned buffer that a process group carries: see _packed.py.
#pragma once

#include <lockstep/pack/pack.hpp>
#include <optional>
#include <vector>

#include "../keywords.hpp"

namespace binding {

inline std::vector<ls::any_view> listed_tensors(keywords& in) {
  std::vector<ls::any_view> tensors;
  for (const ls::any_rows& each : in.operands("tensors")) tensors.push_back(each.values);
  return tensors;
}

inline ls::pack_layout layout_of(keywords& in, const std::vector<ls::any_view>& tensors) {
  const bool widens = in.get<ls::flag>("widens");
  return ls::make_layout(tensors,
                         {.world_size = in.get<ls::integer>("ranks"),
                          .store_reals_as = widens ? std::optional(ls::dtype::f32) : std::nullopt},
                         in.call.site());
}

template <class Exec, class Space = typename Exec::space>
void add_packing(op_table& ops) {
  ops.add("pack", [](keywords& in) {
    const std::vector<ls::any_view> tensors = listed_tensors(in);
    const ls::pack_layout layout = layout_of(in, tensors);
    const ls::pack_args<Space> args{.layout = layout, .buffer = in.view("buffer")};
    const local_call<Exec> call(in);
    ls::pack(call.exec, tensors, args, call.site);
  });

  ops.add("unpack", [](keywords& in) {
    const std::vector<ls::any_view> tensors = listed_tensors(in);
    const ls::pack_layout layout = layout_of(in, tensors);
    const ls::unpack_args<Space> args{.layout = layout, .buffer = in.view("buffer")};
    const local_call<Exec> call(in);
    ls::unpack(call.exec, tensors, args, call.site);
  });
}

}  // namespace binding
