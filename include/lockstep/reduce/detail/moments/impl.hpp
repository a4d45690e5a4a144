// The definition of `masked_moments`.
#pragma once

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/moments/global_sums.hpp"
#include "lockstep/reduce/moments.hpp"

namespace lockstep {
inline namespace LOCKSTEP_ABI {

template <executor Exec>
moments masked_moments(Exec& exec, communicator& comm,
                       const masked_moments_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  return run_collective({"masked_moments", site}, comm, [&](const collective_call& coll) {
    row_checker check(coll.call(), engine_of(exec).probe());
    const token_array values = check.take("values", args.values);
    const row_params params{check.rows(), check.take("mask", args.mask), {values}};
    coll.begin(call_terms{.label = args.label});
    const auto accumulator = global_sums(coll, engine_of(exec), params);
    exec.synchronize(site);
    const auto sums = accumulator.read(coll.call()).sums;
    return sums.values.over(sums.count);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
