// Reductions of counts, moments and statistics over ranks, and the wait for a stream.
#pragma once

#include <lockstep/rl/whiten.hpp>
#include <type_traits>
#include <variant>
#include <vector>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_statistics(op_table& ops) {
  ops.add("count_tokens", [](keywords& in) {
    const std::vector<ls::any_rows> masks = in.operands("masks");
    const ls::count_tokens_args<Space> args{.mask = masks, FIELD(label)};
    const collective_call<Exec> call(in);
    return located_count{ls::count_tokens(call.exec, call.comm, args, call.site),
                         in.call.location()};
  });

  ops.add("masked_moments", [](keywords& in) {
    const ls::masked_moments_args<Space> args{FIELD(values), FIELD(mask), FIELD(label)};
    const collective_call<Exec> call(in);
    return ls::masked_moments(call.exec, call.comm, args, call.site);
  });

  ops.add("reduce_stats", [](keywords& in) {
    const auto stats = in.cast<any_stats>("stats");
    const ls::reduce_stats_args args{FIELD(label)};
    const collective_call<Exec> call(in);
    const auto reduce = [&](const auto* shared) -> any_summary {
      return ls::reduce_stats(call.exec, call.comm, shared->snapshot(call.exec, call.site), args,
                              call.site);
    };
    return std::visit(reduce, stats);
  });

  ops.add("synchronize", [](keywords& in) {
    const local_call<Exec> call(in);
    if constexpr (!std::is_same_v<Exec, ls::cpu_executor>) call.exec.synchronize(call.site);
  });
}

}  // namespace binding
