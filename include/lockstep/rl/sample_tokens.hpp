// Drawing the next token from logits.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/tensor/operands.hpp"

namespace lockstep {

/// Float, bf16 or f16, with axes (batch, vocab).
template <class Space>
using next_logits_input =
    detail::field<Space, detail::holds::reals, detail::per::row_vocab, detail::use::read>;

/// The types and axes of `next_logits_input`.
template <class Space>
using next_logits_output =
    detail::field<Space, detail::holds::reals, detail::per::row_vocab, detail::use::write>;

/// Int32 or int64, with axes (batch, choice).
template <class Space>
using kept_output =
    detail::field<Space, detail::holds::indices, detail::per::row_choice, detail::use::write>;

/// A seed, given as any integer. All its 64 bits count.
struct random_seed {
  template <std::integral Number>
  random_seed(Number seed) noexcept : bits(static_cast<std::uint64_t>(seed)) {}
  std::uint64_t bits;
};

template <class Space = host>
struct sample_tokens_args {
  /// A number that names each sequence, whichever batch it is in. Only `greedy` does without.
  optional_operand<row_index_input<Space>> row_ids = {};
  /// A masked row is not read, and gets zeros.
  optional_operand<row_mask_input<Space>> mask = {};
  row_index_output<Space> tokens;  ///< The token that was drawn.
  /// The token's log-prob under softmax(logits / temperature), as `token_logprobs` gives it, to
  /// within rounding. No penalty or filter changes it.
  optional_operand<row_output<Space>> logprobs = {};
  /// Its log-prob under the penalised and filtered distribution, from which it was drawn.
  optional_operand<row_output<Space>> filtered_logprobs = {};
  /// The whole filtered distribution. It may be the logits.
  optional_operand<next_logits_output<Space>> probabilities = {};
  random_seed seed = 0;  ///< The same on every rank, for draws that do not depend on the split.
  integer step = 0;      ///< Such as the token's position.
  /// Added to `step`: for rows at different positions, and for a graph that is replayed.
  optional_operand<row_index_input<Space>> steps = {};
  real temperature = 1;
  /// Keeps the k largest logits, and any equal to the last. 0 and -1 keep all.
  std::optional<integer> top_k = {};
  real top_p = 1;       ///< Then keeps the fewest of the largest whose probabilities reach it.
  real min_p = 0;       ///< Then drops those less likely than this times the likeliest.
  flag greedy = false;  ///< Takes the first of the largest logits.

  /// The tokens that the filters kept, in rising order and then padded with -1. Give it room for
  /// more than `top_k`, which keeps ties.
  optional_operand<kept_output<Space>> kept = {};
  optional_operand<row_index_output<Space>> kept_counts = {};  ///< How many they kept.
  /// Throw if a row's set does not fit in `kept`. If false, that row of `kept` is all -1, which no
  /// log-prob accepts: mask the token out. The draw is the same either way.
  flag refuse_overflow = true;

  /// Each row's earlier tokens, for the penalties: padded or packed, and each with its own length.
  /// Entries that are masked, or outside the vocabulary, do not count.
  optional_operand<index_input<Space>> prompt_tokens = {};
  optional_operand<mask_input<Space>> prompt_mask = {};  ///< The mask of `prompt_tokens`.
  /// As `prompt_tokens`, for those generated so far.
  optional_operand<index_input<Space>> output_tokens = {};
  optional_operand<mask_input<Space>> output_mask = {};  ///< The mask of `output_tokens`.
  /// For a token in the prompt or the output, divides a positive logit and multiplies a negative.
  real repetition_penalty = 1;
  real frequency_penalty = 0;  ///< Is then subtracted for each time that a token is in the output.
  real presence_penalty = 0;   ///< Is then subtracted once from a token that is in the output.
};

inline namespace LOCKSTEP_ABI {

/// Draws a token for each row. The order is penalties, temperature, top-k, top-p, min-p.
///
///   logits (batch, vocab), row_ids (batch) -> tokens, logprobs, filtered_logprobs (batch)
///
/// A row's token depends only on its operands, the options, `seed`, its id and its step. Throws
/// `argument_error`, before writing anything, for a live row that holds NaN or +inf, or only -inf.
/// On a device that row gets zeros, and the executor throws the error later.
template <executor Exec>
void sample_tokens(Exec& exec, const next_logits_input<typename Exec::space>& logits,
                   const sample_tokens_args<typename Exec::space>& args,
                   call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/rl/detail/sample_tokens/impl.hpp"
#endif
