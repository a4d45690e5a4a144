// The definitions of rl/token_filters.hpp: validation, and the launch of the kernels.
#pragma once

#include <cmath>
#include <string>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/rl/detail/context/impl.hpp"
#include "lockstep/rl/detail/token_filters/cpu.hpp"
#include "lockstep/rl/token_filters.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
void normalize_weights(Exec& exec, communicator& comm,
                       const normalize_weights_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  run_collective({"normalize_weights", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    const token_array weights = check.take("weights", args.weights);
    row_params params{
        check.rows(), check.take("mask", args.mask), {weights}, {check.take("out", args.out)}};
    stored_accumulator<mean_accumulator> sums(call, engine);
    workspace_scope scope(call, engine.workspace);
    live_span* const spans = args.context ? nullptr : take_spans(scope, engine, params.rows);
    run_in_context(call, args.context, [&](context_call& cut) {
      cut.for_each_piece(engine, {params.rows, params.mask, params.inputs, {}, spans}, 0,
                         mean_program{args.mean_of_rows}, sums.target());
    });
    coll.begin(call_terms{.label = args.label,
                          .reduction = args.mean_of_rows ? "mean_of_rows" : "",
                          .settings = {context_setting(args.context)}});
    require_all_pieces(coll, args.context);
    all_reduce_stored(coll, engine, sums);
    auto* const formula = engine.template spare<rescale_formula>();
    derive_into<mean_accumulator>(call, engine, sums.words(), inverse_mean{}, formula);
    params.saved_spans = spans;
    for_each_row(call, engine, params, rescale_program{formula});
  });
}

template <executor Exec>
void drop_stale_rows(Exec& exec, const drop_stale_rows_args<typename Exec::space>& args,
                     call_site site) {
  using namespace detail;
  const call_info call{"drop_stale_rows", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array logprobs = check.take("logprobs", args.logprobs);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {check.take("rollout_logprobs", args.rollout_logprobs), logprobs,
                             check.take("weights", args.weights)},
                            {check.take("out", args.out)}};
    cut.for_each_piece(
        engine_of(exec), params, 1,
        stale_rows_program{check.take("advantages", args.advantages), args.weights.present ? 2 : -1,
                           require_finite(call, "limit", args.limit), args.skip_nan ? 0 : -1});
  });
}

template <executor Exec>
double keep_above_quantile(Exec& exec, communicator& comm,
                           const keep_above_quantile_args<typename Exec::space>& args,
                           call_site site) {
  using namespace detail;
  return run_collective({"keep_above_quantile", site}, comm, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    const double quantile = require_fraction(call, "quantile", args.quantile);
    row_checker check(call, engine.probe());
    const token_array values = check.take("values", args.values);
    const row_params params{check.rows(),
                            check.take("mask", args.mask),
                            {values, check.take("weights", args.weights)},
                            {check.take("out", args.out)}};
    const std::string remark = text("quantile=", quantile);
    coll.begin(call_terms{.label = args.label, .remark = remark});
    threshold_search search(static_cast<float>(-largest_float), static_cast<float>(largest_float));
    crossing found;
    for (bool is_first = true; search.is_open(); is_first = false) {
      bin_counts all = count_bins(call, engine, {params.rows, params.mask, {values}}, search);
      all_reduce_accumulator(coll, all);
      if (is_first) {
        // A quantile between two values keeps the upper one. `place` counts from the least value.
        double count = 0;
        for (const std::int64_t in_bin : all.sums) count += static_cast<double>(in_bin);
        const double place = std::ceil(quantile * (count - 1) * (1 - 1e-15));
        found.left = count - place;
      }
      found = search.narrow(single_thread{}, all.sums, {found.left});
      if (found.index < 0) break;
    }
    const float least = found.index < 0 ? 0 : search.high();
    for_each_row(call, engine, params,
                 map_program<reweigh_formula>{{{}, args.weights.present ? 1 : -1, 1, least}});
    return double{least};
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
