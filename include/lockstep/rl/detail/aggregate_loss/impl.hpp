// The definitions of rl/aggregate_loss.hpp: validation, and the launch of the kernels.
#pragma once

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/aggregate_loss.hpp"
#include "lockstep/rl/detail/aggregation/impl.hpp"

namespace lockstep {
namespace detail {

struct aggregate_formula : token_formula {
  enum summed { loss, sums };
  static constexpr bool flags = true;
  float grad_weight = 0;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto term = token.read(0);
    token.add(loss, term);
    token.flag(any_non_finite(typename Token::lanes(grad_weight), term));
    token.write(0, grad_weight);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void aggregate_loss(Exec& exec, const aggregate_loss_args<typename Exec::space>& args,
                    call_site site) {
  using namespace detail;
  const call_info call{"aggregate_loss", site};
  run_in_context(call, args.context, [&](context_call& cut) {
    row_checker check(call, engine_of(exec).probe());
    const token_array losses = check.take("losses", args.losses);
    const row_params params{
        check.rows(), check.take("mask", args.mask), {losses}, {check.take("grad", args.grad)}};
    run_loss(cut, engine_of(exec), params, check_loss(call, engine_of(exec), check, params, args),
             simple_loss_program<aggregate_formula>{});
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
