// Log-probs and entropy from logits, and the gradient back to them.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "lockstep/embed/bounded_indices.hpp"
#include "lockstep/exec/detail/skeletons/logits.hpp"
#include "lockstep/rl/detail/logprobs/cpu.hpp"

namespace lockstep {
namespace detail {

template <class Space>
using logsumexp_input = field<Space, holds::doubles, per::token, use::read>;
template <class Space, use Use>
using logsumexp_field = optional_operand<field<Space, holds::doubles, per::token, Use>>;

}  // namespace detail

template <class Space = host>
struct token_logprobs_args {
  bounded_input<Space> tokens;  ///< The token that each row of logits scores. No shift.
  optional_operand<mask_input<Space>> mask = {};
  token_output<Space> logprobs;
  optional_operand<token_output<Space>> entropy = {};
  /// For `token_logprobs_grad`. It is double: a float would lose digits to logits near -100.
  detail::logsumexp_field<Space, detail::use::write> logsumexp = {};
  real temperature = 1;                      ///< Logits are divided by it. Give the sampler's.
  std::optional<integer> ignore_index = {};  ///< A token, such as -100, that counts as masked.
  /// Throw for a live row that holds NaN or +inf, or only -inf, instead of giving NaN for it.
  flag refuse_non_finite = false;
  std::string_view name = "vocabulary";  ///< What errors call the vocabulary.
};

template <class Space = host>
struct token_logprobs_grad_args {
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  /// The loss's gradient with respect to the log-probs and to the entropy. Give at least one.
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  /// From the forward call; with it the gradient takes one pass. `grad_entropy` then needs both.
  detail::logsumexp_field<Space, detail::use::read> saved_logsumexp = {};
  optional_operand<token_input<Space>> saved_entropy = {};
  /// In the logits' dtype. It may be the logits themselves.
  logits_output<Space> grad;
  /// With nothing saved, the same read of the logits can give the forward results too.
  optional_operand<token_output<Space>> logprobs = {};
  optional_operand<token_output<Space>> entropy = {};
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
};

namespace detail::inline LOCKSTEP_BUILD {

/// All of a job but its logits and outputs, for tokens below `vocabulary`.
template <class Args>
logprobs_params check_tokens(const call_info& call, row_checker& check, const Args& args,
                             std::int64_t vocabulary) {
  logprobs_params params{
      {check.rows(), check.take("tokens", args.tokens), check.take("mask", args.mask)},
      args.tokens.limit("tokens", args.name, vocabulary),
      {},
      require_temperature(call, args.temperature, "score greedy decoding at 1")};
  if (args.ignore_index) params.tokens.ignored = {true, *args.ignore_index};
  return params;
}

template <class Logits, class Args>
logprobs_params check_logprobs(const call_info& call, row_checker& check, const Logits& logits,
                               const Args& args) {
  const token_array scores = check.take("logits", logits);
  logprobs_params params = check_tokens(call, check, args, scores.inner);
  params.logits = scores;
  params.logprobs = check.take("logprobs", args.logprobs);
  params.entropy = check.take("entropy", args.entropy);
  return params;
}

template <class Args>
void take_scores(row_checker& check, const Args& args, logprobs_params& params) {
  params.logprobs = check.take("logprobs", args.logprobs);
  params.entropy = check.take("entropy", args.entropy);
  params.logsumexp = check.take("logsumexp", args.logsumexp);
}

template <class Args>
gradient_params take_incoming(row_checker& check, const Args& args) {
  return {check.take("grad_logprobs", args.grad_logprobs),
          check.take("grad_entropy", args.grad_entropy),
          check.take("saved_logsumexp", args.saved_logsumexp),
          check.take("saved_entropy", args.saved_entropy),
          {}};
}

LOCKSTEP_LAZY
void check_incoming(const call_info& call, const gradient_params& more) {
  if (!more.grad_logprobs.present && !more.grad_entropy.present) {
    call.refuse("grad_logprobs", "missing", "give it, or grad_entropy, or both");
  }
  if (more.saved_logsumexp.present && more.grad_entropy.present && !more.saved_entropy.present) {
    call.refuse("saved_entropy", "missing", "grad_entropy needs it beside saved_logsumexp");
  }
}

LOCKSTEP_LAZY
void check_gradient(const call_info& call, const logprobs_params& params,
                    const gradient_params& more) {
  if (more.grad.type != params.logits.type) {
    call.refuse("grad", name_of(more.grad.type),
                text("give it the logits' ", name_of(params.logits.type)));
  }
  require_same_vocabulary(call, "grad", more.grad, "logits", params.logits);
  check_incoming(call, more);
  if (more.saved_logsumexp.present && (params.logprobs.present || params.entropy.present)) {
    call.refuse("saved_logsumexp", "given beside logprobs or entropy",
                "the forward call has written those, so leave them out");
  }
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// The log-probability of each token under its row of logits, and that row's entropy.
///
///   logits (batch, seq, vocab), tokens (batch, seq) -> logprobs, entropy (batch, seq)
///
/// Each live row is read once and a masked one never; a masked position gets 0. A logit of -inf has
/// probability 0. A row's bits depend only on its values and dtype. Throws `index_error`, before
/// writing anything, for a live token outside the vocabulary. On a device that position gets
/// zeros, and the executor throws the error later.
template <executor Exec, class Logits>
void token_logprobs(Exec& exec, Logits&& logits,
                    const token_logprobs_args<detail::space_of<Exec>>& args,
                    call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"token_logprobs", site};
  const logits_input<space_of<Exec>> erased(static_cast<Logits&&>(logits));
  row_checker check(call, engine_of(exec).probe());
  logprobs_params params = check_logprobs(call, check, erased, args);
  params.logsumexp = check.take("logsumexp", args.logsumexp);
  visit_operand_type(logits, params.logits.type, [&]<class T>(T) {
    score_tokens<T>(call, engine_of(exec), params, args.refuse_non_finite);
  });
}

/// The gradient of a loss with respect to the logits of `token_logprobs`.
///
///   logits (batch, seq, vocab), grad_logprobs, grad_entropy (batch, seq) -> grad, as the logits
///
/// Give it the forward call's tokens, mask, temperature and ignore index. Masked rows, and rows
/// whose incoming gradients are 0, get zeros and are not read.
/// Probabilities under 2e-28 count as 0.
template <executor Exec, class Logits>
void token_logprobs_grad(Exec& exec, Logits&& logits,
                         const token_logprobs_grad_args<detail::space_of<Exec>>& args,
                         call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"token_logprobs_grad", site};
  const logits_input<space_of<Exec>> erased(static_cast<Logits&&>(logits));
  row_checker check(call, engine_of(exec).probe());
  const logprobs_params params = check_logprobs(call, check, erased, args);
  gradient_params more = take_incoming(check, args);
  more.grad = check.take("grad", args.grad);
  check_gradient(call, params, more);
  visit_operand_type(logits, params.logits.type, [&]<class T>(T) {
    differentiate_tokens<T>(call, engine_of(exec), params, more);
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
