// The definitions of rl/logprobs.hpp, and the validation that sharded and linear log-probs share.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/logprobs/cpu.hpp"
#include "lockstep/rl/detail/token_lists/kept.hpp"
#include "lockstep/rl/logprobs.hpp"

namespace lockstep::detail {
inline namespace LOCKSTEP_BUILD {

template <class Exec>
using engine_type = std::remove_reference_t<decltype(engine_of(std::declval<Exec&>()))>;

// Only the kernels depend on the logits' element type. Their callers take them as pointers, and so
// are compiled once for all types.
template <class Engine>
using forward_kernel = void (*)(const call_info&, Engine&, const logprobs_params&,
                                bool refuse_non_finite);
template <class Engine>
using backward_kernel = void (*)(const call_info&, Engine&, const logprobs_params&,
                                 const gradient_params&);

template <class T, class Engine>
void forward_for(const call_info& call, Engine& engine, const logprobs_params& params,
                 bool refuse_non_finite) {
  compute_logprobs<T>(call, engine, params, refuse_non_finite);
}

template <class T, class Engine>
void backward_for(const call_info& call, Engine& engine, const logprobs_params& params,
                  const gradient_params& backward) {
  compute_logits_grad<T>(call, engine, params, backward);
}

/// Checks the tokens, the temperature, and the mask unless that is a loss's. The logits and outputs
/// are left to the caller.
template <class Args>
logprobs_params check_tokens(const call_info& call, row_checker& check, const Args& args,
                             std::int64_t vocabulary) {
  logprobs_params params{{check.rows(), check.take("tokens", args.tokens)},
                         args.tokens.limit("tokens", args.name, vocabulary),
                         {},
                         require_temperature(call, args.temperature, "score greedy decoding at 1")};
  if constexpr (requires { args.mask; }) {
    params.tokens.mask = check.take("mask", args.mask);
    if (args.ignore_index) params.tokens.ignored = {true, *args.ignore_index};
  }
  return params;
}

template <class Logits, class Args>
logprobs_params check_logprobs(const call_info& call, row_checker& check, const Logits& logits,
                               const Args& args) {
  const token_array taken = check.take("logits", logits);
  logprobs_params params = check_tokens(call, check, args, taken.inner);
  params.logits = taken;
  params.logprobs = check.take("logprobs", args.logprobs);
  params.entropy = check.take("entropy", args.entropy);
  return params;
}

template <class Args>
void take_outputs(row_checker& check, const Args& args, logprobs_params& params) {
  params.logprobs = check.take("logprobs", args.logprobs);
  params.entropy = check.take("entropy", args.entropy);
  params.logsumexp = check.take("logsumexp", args.logsumexp);
}

template <class Args>
gradient_params take_upstream(row_checker& check, const Args& args) {
  return {check.take("grad_logprobs", args.grad_logprobs),
          check.take("grad_entropy", args.grad_entropy),
          check.take("saved_logsumexp", args.saved_logsumexp),
          check.take("saved_entropy", args.saved_entropy),
          {}};
}

LOCKSTEP_LAZY
void check_upstream(const call_info& call, const gradient_params& backward) {
  if (!backward.grad_logprobs.present && !backward.grad_entropy.present) {
    call.refuse("grad_logprobs", "missing", "give it, or grad_entropy, or both");
  }
  if (backward.saved_logsumexp.present && backward.grad_entropy.present &&
      !backward.saved_entropy.present) {
    call.refuse("saved_entropy", "missing", "grad_entropy needs it beside saved_logsumexp");
  }
}

LOCKSTEP_LAZY
void require_like_logits(const call_info& call, const token_array& grad,
                         const token_array& logits) {
  if (grad.type != logits.type) {
    call.refuse("grad", name_of(grad.type), text("give it the logits' ", name_of(logits.type)));
  }
  require_same_vocabulary(call, "grad", grad, "logits", logits);
}

LOCKSTEP_LAZY
void check_gradient(const call_info& call, const logprobs_params& params,
                    const gradient_params& backward) {
  require_like_logits(call, backward.grad, params.logits);
  check_upstream(call, backward);
  if (backward.saved_logsumexp.present && (params.logprobs.present || params.entropy.present)) {
    call.refuse("saved_logsumexp", "given beside logprobs or entropy",
                "the forward call has written those, so leave them out");
  }
}

template <class Engine>
void score_logits(const call_info& call, Engine& engine, const logprobs_params& params,
                  const token_array& kept, forward_kernel<Engine> kernel, bool refuse_non_finite) {
  if (!kept.present) return kernel(call, engine, params, refuse_non_finite);
  const kept_logits<Engine> sets(call, engine, params, kept);
  kernel(call, engine, sets.params(), refuse_non_finite);
}

template <class Engine>
void write_logits_grad(const call_info& call, Engine& engine, const logprobs_params& params,
                       const token_array& kept, const gradient_params& backward,
                       backward_kernel<Engine> kernel) {
  kept.present ? kept_logits_grad(call, engine, params, kept, backward, kernel)
               : kernel(call, engine, params, backward);
}

template <class Exec>
void run_token_logprobs(Exec& exec, const logits_input<typename Exec::space>& logits,
                        const token_logprobs_args<typename Exec::space>& args, call_site site,
                        forward_kernel<engine_type<Exec>> kernel) {
  const call_info call{"token_logprobs", site};
  row_checker check(call, engine_of(exec).probe());
  logprobs_params params = check_logprobs(call, check, logits, args);
  params.logsumexp = check.take("logsumexp", args.logsumexp);
  const token_array kept = check.take("kept", args.kept);
  score_logits(call, engine_of(exec), params, kept, kernel, args.refuse_non_finite);
}

template <class Exec>
void run_token_logprobs_grad(Exec& exec, const logits_input<typename Exec::space>& logits,
                             const token_logprobs_grad_args<typename Exec::space>& args,
                             call_site site, backward_kernel<engine_type<Exec>> kernel) {
  const call_info call{"token_logprobs_grad", site};
  row_checker check(call, engine_of(exec).probe());
  const logprobs_params params = check_logprobs(call, check, logits, args);
  gradient_params backward = take_upstream(check, args);
  backward.grad = check.take("grad", args.grad);
  check_gradient(call, params, backward);
  const token_array kept = check.take("kept", args.kept);
  write_logits_grad(call, engine_of(exec), params, kept, backward, kernel);
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class T, class Exec>
void token_logprobs_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                       const token_logprobs_args<typename Exec::space>& args, call_site site) {
  run_token_logprobs(exec, logits, args, site, forward_for<T, engine_type<Exec>>);
}

template <class T, class Exec>
void token_logprobs_grad_as(Exec& exec, const logits_input<typename Exec::space>& logits,
                            const token_logprobs_grad_args<typename Exec::space>& args,
                            call_site site) {
  run_token_logprobs_grad(exec, logits, args, site, backward_for<T, engine_type<Exec>>);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
