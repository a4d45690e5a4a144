// Log-probs and entropy from logits whose vocabulary is divided among a tensor-parallel group.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/rl/detail/log_softmax/parts.hpp"
#include "lockstep/rl/logprobs.hpp"

namespace lockstep {

/// As `token_logprobs_args`, with tokens of the whole vocabulary.
template <class Space = host>
struct sharded_logprobs_args {
  vocab_shard shard;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  token_output<Space> logprobs;
  optional_operand<token_output<Space>> entropy = {};
  detail::logsumexp_field<Space, detail::use::write> logsumexp = {};  ///< The gradient needs it.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

/// As `token_logprobs_grad_args`.
template <class Space = host>
struct sharded_logprobs_grad_args {
  vocab_shard shard;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  detail::logsumexp_input<Space> saved_logsumexp;
  optional_operand<token_input<Space>> saved_entropy = {};
  logits_output<Space> grad;  ///< It may be the logits themselves.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
};

namespace detail {

/// Gives zeros to each token's columns from `first` on.
struct clear_columns {
  row_layout rows;
  token_array grad;
  std::int64_t first;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t number) const noexcept {
    element_run run = vector_of(grad, rows.address_of(number));
    run.data = run.at(first);
    return vector_move::of_zeros(run);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// `token_logprobs`, where `logits` has this rank's columns. Every rank of the group gets the same
/// bits. One collective, of 32 bytes a token from each rank.
template <executor Exec, class Logits>
void sharded_logprobs(Exec& exec, Logits&& logits,
                      const sharded_logprobs_args<detail::space_of<Exec>>& args,
                      call_site site = call_site::here()) {
  using namespace detail;
  const logits_input<space_of<Exec>> erased(static_cast<Logits&&>(logits));
  run_collective({"sharded_logprobs", site}, args.shard.group, [&](const collective_call& coll) {
    const call_info& call = coll.call();
    auto& engine = engine_of(exec);
    row_checker check(call, engine.probe());
    const token_array own = check.take("logits", erased);
    const vocab_window window = vocab_window::of(call, args.shard, own.inner);
    logprobs_params part = check_tokens(call, check, args, window.vocabulary);
    logprobs_params whole = part;
    take_scores(check, args, whole);

    const std::int64_t tokens = check.rows().tokens;
    const part_table table{engine.held.template reserve<softmax_part>(
                               call, checked_multiply(call, tokens, coll.size())),
                           tokens, coll.size()};
    part.logits = own;
    part.logits.inner = window.count;
    part.first_column = window.first;
    part.vocab_parts = table.of_rank(coll.rank());
    for_each_index(call, engine, tokens, clear_part{part.vocab_parts});
    visit_operand_type(logits, own.type,
                       [&]<class T>(T) { score_tokens<T>(call, engine, part, false); });
    begin_scoring(coll, args.label, whole, tokens, window);
    finish_scoring(coll, engine, whole, table);
  });
}

/// `token_logprobs_grad` for this rank's columns; those of the padding get zeros. It does not
/// communicate.
template <executor Exec, class Logits>
void sharded_logprobs_grad(Exec& exec, Logits&& logits,
                           const sharded_logprobs_grad_args<detail::space_of<Exec>>& args,
                           call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"sharded_logprobs_grad", site};
  auto& engine = engine_of(exec);
  const logits_input<space_of<Exec>> erased(static_cast<Logits&&>(logits));
  row_checker check(call, engine.probe());
  const token_array own = check.take("logits", erased);
  const vocab_window window = vocab_window::of(call, args.shard, own.inner);
  logprobs_params params = check_tokens(call, check, args, window.vocabulary);
  params.logits = own;
  gradient_params more = take_incoming(check, args);
  more.grad = check.take("grad", args.grad);
  check_gradient(call, params, more);

  params.logits.inner = more.grad.inner = window.count;
  params.first_column = window.first;
  more.is_part = true;
  visit_operand_type(logits, own.type,
                     [&]<class T>(T) { differentiate_tokens<T>(call, engine, params, more); });
  if (window.count == own.inner) return;
  move_vectors(call, engine, check.rows().tokens, own.inner - window.count,
               clear_columns{check.rows(), more.grad, window.count});
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
