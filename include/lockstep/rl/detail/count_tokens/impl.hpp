// The definitions of rl/count_tokens.hpp: validation, and the launch of the kernels.
#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/comm/detail/run_collective.hpp"
#include "lockstep/exec/detail/cpu/rows.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/reduce/detail/global_accumulator.hpp"
#include "lockstep/rl/count_tokens.hpp"
#include "lockstep/rl/detail/context/impl.hpp"

namespace lockstep {
namespace detail {

struct count_program {
  using accumulator = count_accumulator;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(const Row& row, accumulator& counted) const noexcept {
    if (!row.is_leader()) return;
    counted.sums.tokens += row.live();
    counted.sums.rows += whole_of(row).ends_here ? 1 : 0;
  }
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
token_count count_tokens(Exec& exec, communicator& comm,
                         const count_tokens_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  return run_collective({"count_tokens", site}, comm, [&](const collective_call& coll) {
    stored_accumulator<count_accumulator> counted(coll.call(), engine_of(exec));
    const auto count_mask = [&](const auto& each, context_call& cut) {
      if (!each.present) coll.call().refuse("mask", "no_mask", "only a mask can be counted");
      row_checker check(coll.call(), engine_of(exec).probe());
      const token_array mask = check.take("mask", each);
      cut.for_each_piece(engine_of(exec), {check.rows(), mask}, 0, count_program{},
                         counted.target());
    };
    for (const auto& each : args.mask.masks())
      run_in_context(coll.call(), args.context, [&](context_call& cut) { count_mask(each, cut); });
    coll.begin(call_terms{.label = args.label, .settings = {context_setting(args.context)}});
    require_all_pieces(coll, args.context);
    all_reduce_stored(coll, engine_of(exec), counted);
    return access::make<token_count>(
        std::move(counted), is_cut(args.context) ? count_basis::cut_rows : count_basis::rows);
  });
}

LOCKSTEP_LAZY_DEFINITION
std::int64_t count_rows(communicator& comm, integer rows, const count_rows_args& args,
                        call_site site) {
  using namespace detail;
  return run_collective({"count_rows", site}, comm, [&](const collective_call& coll) {
    std::int64_t count = require_at_least(coll.call(), "rows", rows, 0);
    coll.begin(call_terms{.label = args.label});
    all_reduce_words(coll, &count, sizeof count, op::sum);
    return count;
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
