// Drawing the next token from logits.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/exec/detail/cpu/logits.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/rl/detail/sample_tokens/formula.hpp"
#include "lockstep/tensor/detail/row_checker.hpp"

namespace lockstep {
namespace detail {

template <class Space, use Use>
using next_logits_field = field<Space, holds::reals, per::row_vocab, Use>;

/// Any integer's 64 bits.
struct seed_field {
  template <std::integral Number>
  seed_field(Number seed) noexcept : bits(static_cast<std::uint64_t>(seed)) {}
  std::uint64_t bits;
};

}  // namespace detail

template <class Space = host>
struct sample_tokens_args {
  /// A number that names each sequence, whichever batch it is in. Only `greedy` does without.
  optional_operand<row_index_input<Space>> row_ids = {};
  /// A masked row is not read, and gets zeros.
  optional_operand<row_mask_input<Space>> mask = {};
  row_index_output<Space> tokens;
  /// Under softmax(logits / temperature), which is what `token_logprobs` gives.
  optional_operand<row_output<Space>> logprobs = {};
  /// Under what the filters left, which is what the token was drawn from.
  optional_operand<row_output<Space>> filtered_logprobs = {};
  /// That whole distribution. It may be the logits.
  optional_operand<detail::next_logits_field<Space, detail::use::write>> probabilities = {};
  detail::seed_field seed = 0;
  integer step = 0;  ///< Such as the token's position.
  /// Added to `step`: for rows at different positions, and for a graph that is replayed.
  optional_operand<row_index_input<Space>> steps = {};
  real temperature = 1;
  std::optional<integer> top_k = {};  ///< Keeps the k largest logits, and any equal to the last.
  real top_p = 1;       ///< Then keeps the fewest of the largest whose probabilities reach it.
  real min_p = 0;       ///< Then drops those less likely than this times the likeliest.
  flag greedy = false;  ///< Takes the first of the largest logits.
};

namespace detail {

struct drawn_test {
  const drawn_token* drawn;
  token_array mask;

  LOCKSTEP_FORMULA finding operator()(std::int64_t row) const noexcept {
    return {mask.is_live(whole_row(row), 0) && drawn[row].kept_mass == 0, {row, 0, 0, 0}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_facts& facts) {
    call.refuse("logits", text("NaN, +inf or all -inf at batch row ", facts.row),
                "look for an overflow in the model, or mask that row out");
  }
};

struct write_drawn {
  const drawn_token* drawn;
  token_array mask;
  token_array tokens;
  token_array logprobs;
  token_array filtered_logprobs;

  LOCKSTEP_FORMULA void operator()(std::int64_t index) const noexcept {
    const row_span row = whole_row(index);
    const bool is_live = mask.is_live(row, 0);
    tokens.set_whole(row, 0, is_live ? drawn[index].token : 0);
    logprobs.set_real(row, 0, is_live ? drawn[index].logprob : 0);
    filtered_logprobs.set_real(row, 0, is_live ? drawn[index].filtered_logprob : 0);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_BUILD {

/// Draws a token for each row, after the filters in the order temperature, top-k, top-p, min-p.
///
///   logits (batch, vocab), row_ids (batch) -> tokens, logprobs, filtered_logprobs (batch)
///
/// A row's token depends only on its logits, the options, `seed`, its id and its step. Throws
/// `argument_error`, before writing anything, for a live row that holds NaN or +inf, or only -inf.
/// On a device that row gets zeros, and the executor throws the error later.
template <executor Exec>
void sample_tokens(
    Exec& exec, const detail::next_logits_field<detail::space_of<Exec>, detail::use::read>& logits,
    const sample_tokens_args<detail::space_of<Exec>>& args, call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"sample_tokens", site};
  auto& engine = engine_of(exec);
  if (!args.row_ids.present && !args.greedy) {
    call.refuse("row_ids", "missing", "give each sequence a number of its own, or set greedy");
  }
  row_checker check(call, engine.probe());
  const token_array own = check.take("logits", logits);
  logits_params params{check.rows(), check.take("mask", args.mask), {own}};
  if (own.inner == 0 && params.rows.count > 0) {
    call.refuse("logits", logits.values.shape_text(), "give each row at least one entry");
  }
  const softmax_scale scale =
      require_temperature(call, args.temperature,
                          args.greedy ? "with greedy it only scales the log-probs, so leave it out"
                                      : "for the likeliest token, set greedy");
  sampling_program program{scale,
                           args.top_k ? require_at_least(call, "top_k", *args.top_k, 1) : own.inner,
                           require_fraction(call, "top_p", args.top_p),
                           std::log(require_fraction(call, "min_p", args.min_p)) / scale.inverse,
                           args.greedy,
                           args.seed.bits,
                           args.step,
                           check.take("row_ids", args.row_ids),
                           check.take("steps", args.steps)};
  write_drawn results{nullptr, params.mask, check.take("tokens", args.tokens),
                      check.take("logprobs", args.logprobs),
                      check.take("filtered_logprobs", args.filtered_logprobs)};
  const token_array probabilities = check.take("probabilities", args.probabilities);
  require_same_vocabulary(call, "probabilities", probabilities, "logits", own);
  if (results.tokens.type == dtype::i32 && own.inner > INT32_MAX) {
    call.refuse("tokens", "int32", text("it must hold ", own.inner - 1, ", so give int64"));
  }

  results.drawn = program.drawn =
      engine.held.template reserve<drawn_token>(call, params.rows.count);
  for_each_logits(call, engine, params, program);
  require_each(call, engine, params.rows.count, drawn_test{program.drawn, params.mask});
  params.output = probabilities;
  if (params.output.present)
    for_each_logits(call, engine, params, probabilities_program{scale, program.drawn});
  for_each_index(call, engine, params.rows.count, results);
  engine.conclude(call);
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
