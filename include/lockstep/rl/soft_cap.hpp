// The soft cap on logits, cap * tanh(z / cap), of models such as Gemma 2.
#pragma once

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/exec/detail/math/elementary.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {

template <class Space = host>
struct soft_cap_args {
  optional_operand<mask_input<Space>> mask = {};
  logits_output<Space> out;  ///< It may be the logits.
  real cap;
};

template <class Space = host>
struct soft_cap_grad_args {
  optional_operand<mask_input<Space>> mask = {};
  logits_input<Space> grad_out;
  logits_output<Space> grad;  ///< It may be either input.
  real cap;
};

namespace detail {

struct soft_cap_formula : logits_formula {
  float cap;
  float inverse;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    token.write(0, tanh_of(token.read(0) * inverse) * cap);
  }
};

/// From the capped logits and their gradient.
struct soft_cap_gradient_formula : logits_formula {
  static constexpr int inputs = 2;
  float inverse;

  template <class Token>
  LOCKSTEP_FORMULA void operator()(const Token& token) const noexcept {
    const auto share = token.read(0) * inverse;
    token.write(0, fma(-share, share, 1.0F) * token.read(1));
  }
};

template <class Formula>
struct map_logits_program {
  Formula formula;

  template <class Row>
  LOCKSTEP_PORTABLE void operator()(Row& row) const noexcept {
    row.map(formula);
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Engine>
void cap_logits(const call_info& call, Engine& engine, const logits_params& params, double cap) {
  const soft_cap_formula formula{{}, static_cast<float>(cap), static_cast<float>(1 / cap)};
  for_each_logits(call, engine, params, map_logits_program<soft_cap_formula>{formula});
}

template <class Engine>
void differentiate_cap(const call_info& call, Engine& engine, const logits_params& params,
                       double cap) {
  const soft_cap_gradient_formula formula{{}, static_cast<float>(1 / cap)};
  for_each_logits(call, engine, params, map_logits_program<soft_cap_gradient_formula>{formula});
}

}  // namespace LOCKSTEP_BUILD
}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// cap * tanh(logits / cap). A masked token is not read, and gets zeros.
///
///   logits (batch, seq, vocab) -> out (batch, seq, vocab)
template <executor Exec>
void soft_cap(Exec& exec, const logits_input<detail::space_of<Exec>>& logits,
              const soft_cap_args<detail::space_of<Exec>>& args,
              call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"soft_cap", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("logits", logits);
  const logits_params params{
      check.rows(), check.take("mask", args.mask), {own}, check.take("out", args.out)};
  require_same_vocabulary(call, "out", params.output, "logits", own);
  cap_logits(call, engine_of(exec), params, require_positive(call, "cap", args.cap));
  engine_of(exec).conclude(call);
}

/// The gradient of `soft_cap`, from its output.
///
///   capped, grad_out (batch, seq, vocab) -> grad (batch, seq, vocab)
template <executor Exec>
void soft_cap_grad(Exec& exec, const logits_input<detail::space_of<Exec>>& capped,
                   const soft_cap_grad_args<detail::space_of<Exec>>& args,
                   call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"soft_cap_grad", site};
  row_checker check(call, engine_of(exec).probe());
  const token_array own = check.take("capped", capped);
  const logits_params params{check.rows(),
                             check.take("mask", args.mask),
                             {own, check.take("grad_out", args.grad_out)},
                             check.take("grad", args.grad)};
  require_same_vocabulary(call, "grad_out", params.inputs[1], "capped", own);
  require_same_vocabulary(call, "grad", params.output, "capped", own);
  differentiate_cap(call, engine_of(exec), params, require_positive(call, "cap", args.cap));
  engine_of(exec).conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
