// The definitions of rl/whiten.hpp: validation, and the launch of the kernels.
#pragma once

#include <string>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/moments/global_sums.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/whiten/formula.hpp"
#include "lockstep/rl/whiten.hpp"

namespace lockstep {
namespace detail {

/// The options that are not at their defaults, for the ranks to compare.
LOCKSTEP_LAZY
std::string describe_non_defaults(const whiten_settings& settings) {
  std::string options;
  if (settings.eps != 1e-8) options += text(", eps=", settings.eps);
  if (settings.variance_floor != 0) options += text(", variance_floor=", settings.variance_floor);
  if (!settings.unbiased) options += ", biased";
  if (settings.keep_mean) options += ", keep_mean";
  return options.erase(0, 2);
}

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void whiten(Exec& exec, communicator& comm, const whiten_args<typename Exec::space>& args,
            call_site site) {
  using namespace detail;
  run_collective({"whiten", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    row_checker check(call, engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    row_params params{
        check.rows(), check.take("mask", args.mask), {values}, {check.take("out", args.out)}};
    const whiten_settings settings{
        require_non_negative(call, "eps", args.eps),
        require_non_negative(call, "variance_floor", args.variance_floor), args.unbiased,
        args.keep_mean};
    const std::string remark = coll.is_alone() ? "" : describe_non_defaults(settings);
    coll.begin(call_terms{.label = args.label,
                          .reduction = args.per_row ? "per_row" : "",
                          .settings = {context_setting(args.context)},
                          .remark = remark});
    if (args.per_row) {
      coll.exchange();
      if (coll.group() != nullptr) coll.group()->end();  // The context's group may be this one.
      return run_in_context(call, args.context, [&](context_call& cut) {
        cut.for_each_piece(engine_of(exec), params, 2, whiten_rows_program{settings});
      });
    }
    require_all_pieces(coll, args.context);
    auto& engine = engine_of(exec);
    workspace_scope scope(call, engine.workspace);
    live_span* const spans = take_spans(scope, engine, params.rows);
    const auto sums = global_sums(coll, engine, params, spans);
    auto* const formula = engine.template spare<whiten_formula>();
    derive_into<moments_accumulator>(call, engine, sums.words(), settings, formula);
    params.saved_spans = spans;
    for_each_row(call, engine, params, whiten_global_program{formula});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
