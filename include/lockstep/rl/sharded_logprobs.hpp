// Log-probs and entropy from logits whose vocabulary is divided among a tensor-parallel group.
#pragma once

#include <optional>
#include <string_view>

#include "lockstep/embed/vocab_shard.hpp"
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
  optional_operand<logsumexp_output<Space>> logsumexp = {};  ///< For the gradient.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
  /// The same on every rank, with tokens of the whole vocabulary.
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// `token_logprobs`, where `logits` has this rank's columns. Every rank of the group gets the same
/// bits. One collective, of 32 bytes a token from each rank.
template <executor Exec, class Logits>
void sharded_logprobs(Exec& exec, Logits&& logits,
                      const sharded_logprobs_args<typename Exec::space>& args,
                      call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI

/// As `token_logprobs_grad_args`.
template <class Space = host>
struct sharded_logprobs_grad_args {
  vocab_shard shard;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  logsumexp_input<Space> saved_logsumexp;
  optional_operand<token_input<Space>> saved_entropy = {};
  logits_output<Space> grad;  ///< It may be the logits themselves.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::string_view name = "vocabulary";
  optional_operand<choice_index_input<Space>> kept = {};
};

inline namespace LOCKSTEP_ABI {

/// `token_logprobs_grad` for this rank's columns; those of the padding get zeros. It does not
/// communicate.
template <executor Exec, class Logits>
void sharded_logprobs_grad(Exec& exec, Logits&& logits,
                           const sharded_logprobs_grad_args<typename Exec::space>& args,
                           call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#include "lockstep/rl/detail/sharded_logprobs/wrappers.hpp"

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/sharded_logprobs/impl.hpp"
#endif
