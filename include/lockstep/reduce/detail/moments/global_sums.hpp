// The sums behind the mean and variance, over all ranks. `masked_moments` and `whiten` share them.
#pragma once

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/reduce/detail/moments/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The power sums of the first input of `params` over all ranks, in one exchange.
/// `spans_to_save` is that of `row_params`.
template <class Engine>
stored_accumulator<moments_accumulator> global_sums(const collective_call& coll, Engine& engine,
                                                    const row_params& params,
                                                    live_span* spans_to_save = nullptr) {
  stored_accumulator<moments_accumulator> accumulator(coll.call(), engine);
  for_each_row(coll.call(), engine,
               {params.rows, params.mask, {params.inputs[0]}, {}, spans_to_save}, moments_program{},
               accumulator.target());
  all_reduce_stored(coll, engine, accumulator);
  return accumulator;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
