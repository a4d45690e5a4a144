// The sums behind the mean and variance, over all ranks. `masked_moments` and `whiten` share them.
#pragma once

#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/reduce/detail/moments/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// The power sums of the first input of `params` over all ranks, in one exchange. The engine keeps
/// the rows' live spans for the caller's next pass.
template <class Engine>
stored_accumulator<moments_accumulator> global_sums(const collective_call& coll, Engine& engine,
                                                    const row_params& params) {
  stored_accumulator<moments_accumulator> accumulator(coll.call(), engine);
  for_each_row(coll.call(), engine,
               {params.rows, params.mask, {params.inputs[0]}, {}, span_memo::keep},
               moments_program{}, accumulator.target());
  all_reduce_kept(coll, engine, accumulator);
  return accumulator;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
