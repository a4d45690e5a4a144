// The repetition, frequency and presence penalties. They change a float copy of the logits, and
// take time only for the tokens that a row has seen.
#pragma once

#include <cstdint>

#include "lockstep/embed/detail/indices/check.hpp"
#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/skeletons/atomics.hpp"
#include "lockstep/rl/detail/sample_tokens/formula.hpp"

namespace lockstep::detail {

struct penalty_params {
  live_indices prompt;  ///< Either may have no tokens.
  live_indices output;
  float repetition;
  float frequency;
  float presence;

  [[nodiscard]] bool counts() const noexcept { return frequency != 0 || presence != 0; }
  [[nodiscard]] bool applies() const noexcept {
    return (repetition != 1 && prompt.rows.tokens + output.rows.tokens > 0) ||
           (counts() && output.rows.tokens > 0);
  }
};

/// One step for one earlier token. To count an output token, its place in the copy holds the count
/// for a while. The token that finds 0 there later writes the logit.
struct penalize_token {
  enum class step : std::uint8_t { repeat, clear, count, subtract };

  step what;
  live_indices seen;
  logits_params logits;  ///< Its output is the copy.
  float repetition;
  float frequency;
  float presence;
  bool* is_first;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    if (what == step::subtract && !is_first[number]) return;
    if (what == step::count) is_first[number] = false;
    const live_index token = seen.within(number, logits.output.inner);
    const token_address row{whole_row(seen.rows.row_of_token(number)), 0};
    if (!token || !logits.mask.is_live(row.row, 0)) return;
    float& place = logits.output.at<float>(row)[token.value];
    if (what == step::clear) return atomic_store(place, 0);
    if (what == step::count) return void(is_first[number] = atomic_add(place, 1) == 0);
    const element_run given = vector_of(logits.inputs[0], row);
    const float logit = read_real(given.at(token.value), given.type);
    const float repeated = logit > 0 ? logit / repetition : logit * repetition;
    if (what == step::repeat) return atomic_store(place, repeated);
    // The product of two floats is exact in double, so fusing it would change nothing.
    place = static_cast<float>(double{repeated} - double{frequency} * double{place}) - presence;
  }
};

/// Copies a live row in pieces, so that a few rows still fill a GPU.
struct copy_row_piece {
  logits_params logits;
  std::int64_t pieces;  ///< Of each row.
  std::int64_t first;
  std::int64_t length;

  LOCKSTEP_FORMULA vector_move operator()(std::int64_t index) const noexcept {
    const token_address row{whole_row(index / pieces), 0};
    if (!logits.mask.is_live(row.row, 0)) return vector_move::none();
    vector_move move{vector_of(logits.output, row), vector_of(logits.inputs[0], row)};
    move.to.data = move.to.at(first + index % pieces * length);
    move.from.data = move.from.at(first + index % pieces * length);
    return move;
  }
};

/// Sets each drawn token's log-prob to that without the penalties.
struct unpenalized_logprob {
  const sampled_token* likeliest;  ///< A greedy draw from the given logits.
  token_array logits;
  token_array mask;
  softmax_scale scale;
  sampled_token* sampled;  ///< A masked row's may never have been written.

  LOCKSTEP_FORMULA void operator()(std::int64_t index) const noexcept {
    if (!mask.is_live(whole_row(index), 0) || sampled[index].kept_mass == 0) return;
    const element_run row = vector_of(logits, {whole_row(index), 0});
    const double logit = read_real(row.at(sampled[index].token), row.type);
    sampled[index].logprob = (logit - double{likeliest[index].kept.max_logit}) * scale.inverse +
                             likeliest[index].logprob;
  }
};

inline namespace LOCKSTEP_BUILD {

/// Checks one kind of earlier tokens, which have rows of their own.
template <class Engine, class Tokens, class Mask>
live_indices check_earlier_tokens(const call_info& call, Engine& engine, std::int64_t rows,
                                  const char* name, const Tokens& tokens, const char* mask_name,
                                  const Mask& mask) {
  if (!tokens.present) {
    if (mask.present) call.refuse(name, "missing", text("give it, or leave ", mask_name, " out"));
    return {};
  }
  row_checker check(call, engine.probe());
  const token_array taken = check.take(name, tokens);
  if (check.rows().count != rows) {
    call.refuse_shape(name, text(check.rows().count, " rows"), "logits is", text(rows, " rows"),
                      "give each row of logits its earlier tokens");
  }
  require_offsets(call, engine, check.rows());
  return {check.rows(), taken, check.take(mask_name, mask)};
}

template <class Engine, class Args>
penalty_params check_penalties(const call_info& call, Engine& engine, std::int64_t rows,
                               const Args& args) {
  const penalty_params params{
      check_earlier_tokens(call, engine, rows, "prompt_tokens", args.prompt_tokens, "prompt_mask",
                           args.prompt_mask),
      check_earlier_tokens(call, engine, rows, "output_tokens", args.output_tokens, "output_mask",
                           args.output_mask),
      static_cast<float>(require_positive(call, "repetition_penalty", args.repetition_penalty)),
      static_cast<float>(require_finite(call, "frequency_penalty", args.frequency_penalty)),
      static_cast<float>(require_finite(call, "presence_penalty", args.presence_penalty))};
  const bool lacks_all = params.repetition != 1 && !args.prompt_tokens.present;
  if (!args.output_tokens.present && (params.counts() || lacks_all)) {
    call.refuse("output_tokens", "missing",
                "a penalty needs the earlier tokens; before the first, give rows of none");
  }
  return params;
}

/// Returns the penalised copy of the logits.
template <class Engine>
token_array penalize(const call_info& call, Engine& engine, workspace_scope& scope,
                     logits_params logits, const penalty_params& penalties) {
  const std::int64_t width = logits.inputs[0].inner;
  auto* const copy = scope.take<float>(checked_multiply(call, logits.rows.count, width));
  logits.output = {.data = reinterpret_cast<std::byte*>(copy),
                   .row_step = width * std::int64_t{sizeof(float)},
                   .inner = width,
                   .present = true};
  constexpr std::int64_t piece = 8192;
  const std::int64_t rows = logits.rows.count;
  move_vectors(call, engine, width / piece * rows, piece,
               copy_row_piece{logits, width / piece, 0, piece});
  move_vectors(call, engine, rows, width % piece,
               copy_row_piece{logits, 1, width - width % piece, 0});
  using step = penalize_token::step;
  bool* const is_first = scope.take<bool>(penalties.output.rows.tokens);
  const auto run = [&](step what, const live_indices& seen) {
    for_each_index(call, engine, seen.rows.tokens,
                   penalize_token{what, seen, logits, penalties.repetition, penalties.frequency,
                                  penalties.presence, is_first});
  };
  if (penalties.repetition != 1) run(step::repeat, penalties.prompt);
  if (!penalties.counts()) {
    run(step::repeat, penalties.output);
  } else {
    for (const auto what : {step::clear, step::count, step::subtract}) run(what, penalties.output);
  }
  return logits.output;
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep::detail
