// The definitions of rl/sample_tokens.hpp: validation, and the launch of the kernels.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/cpu/loops.hpp"
#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/rl/detail/sample_tokens/cpu.hpp"
#include "lockstep/rl/detail/sample_tokens/penalties.hpp"
#include "lockstep/rl/sample_tokens.hpp"

namespace lockstep {
namespace detail {

/// Checks that each live row had a distribution to sample from.
struct valid_logits_test {
  const sampled_token* sampled;
  token_array mask;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    return {mask.is_live(whole_row(row), 0) && sampled[row].kept_mass == 0, {row, 0, 0, 0}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse("logits", text("NaN, +inf or all -inf at batch row ", facts.row),
                "look for an overflow in the model, or mask that row out");
  }
};

struct set_fits_test {
  const sampled_token* sampled;
  token_array mask;
  std::int64_t room;

  LOCKSTEP_FORMULA check_result operator()(std::int64_t row) const noexcept {
    if (!mask.is_live(whole_row(row), 0)) return {};
    const std::int64_t count = sampled[row].kept_count;
    return {count > room, {row, 0, count, room}};
  }
  [[noreturn]] static void refuse(const call_info& call, const fault_details& facts) {
    call.refuse(
        "kept",
        text(facts.bound, " wide, but batch row ", facts.row, " keeps ", facts.value, " tokens"),
        "give it more room or lower top_k, or turn refuse_overflow off and mask such tokens out");
  }
};

struct write_kept_entry {
  const sampled_token* sampled;
  token_array mask;
  const std::int32_t* listed;
  token_array kept;

  LOCKSTEP_FORMULA void operator()(std::int64_t entry) const noexcept {
    const row_span row = whole_row(entry / kept.inner);
    const std::int64_t at = entry % kept.inner;
    const std::int64_t count = mask.is_live(row, 0) ? sampled[row.index].kept_count : 0;
    write_integer(vector_of(kept, {row, 0}).at(at), kept.type,
                  at < count && count <= kept.inner ? listed[entry] : -1);
  }
};

struct write_samples {
  const sampled_token* sampled;
  token_array mask;
  token_array tokens;
  token_array logprobs;
  token_array filtered_logprobs;
  token_array kept_counts;

  LOCKSTEP_FORMULA void operator()(std::int64_t index) const noexcept {
    const row_span row = whole_row(index);
    const bool is_live = mask.is_live(row, 0);
    tokens.set_integer(row, 0, is_live ? sampled[index].token : 0);
    logprobs.set_real(row, 0, is_live ? sampled[index].logprob : 0);
    filtered_logprobs.set_real(row, 0, is_live ? sampled[index].filtered_logprob : 0);
    kept_counts.set_integer(row, 0, is_live ? sampled[index].kept_count : 0);
  }
};

}  // namespace detail

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void sample_tokens(Exec& exec, const next_logits_input<typename Exec::space>& logits,
                   const sample_tokens_args<typename Exec::space>& args, call_site site) {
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
  const std::int64_t top_k = args.top_k.value_or(0);
  if (top_k < -1)
    call.refuse("top_k", text(top_k), "give 1 or more, or 0 or -1 to keep every token");
  sampling_params rules{scale,
                        top_k > 0 ? top_k : own.inner,
                        require_fraction(call, "top_p", args.top_p),
                        std::log(require_fraction(call, "min_p", args.min_p)) / scale.inverse,
                        args.greedy,
                        args.seed.bits,
                        args.step,
                        check.take("row_ids", args.row_ids),
                        check.take("steps", args.steps),
                        own.inner};
  rules.lists = args.kept.present || args.kept_counts.present;
  if ((rules.sifts() || rules.lists) && own.inner > INT32_MAX) {
    call.refuse("logits", logits.values.shape_text(),
                "top_k, top_p, min_p and kept take at most 2^31 - 1 entries a row");
  }
  write_samples results{nullptr,
                        params.mask,
                        check.take("tokens", args.tokens),
                        check.take("logprobs", args.logprobs),
                        check.take("filtered_logprobs", args.filtered_logprobs),
                        check.take("kept_counts", args.kept_counts)};
  const token_array kept = check.take("kept", args.kept);
  const token_array probabilities = check.take("probabilities", args.probabilities);
  require_same_vocabulary(call, "probabilities", probabilities, "logits", own);
  if (results.tokens.type == dtype::i32 && own.inner > INT32_MAX) {
    call.refuse("tokens", "int32", text("it must hold ", own.inner - 1, ", so give int64"));
  }
  const std::int64_t rows = params.rows.count;
  const penalty_params penalties = check_penalties(call, engine, rows, args);

  workspace_scope scope(call, engine.workspace);
  results.sampled = rules.sampled = scope.take<sampled_token>(rows);
  rules.room = kept.present ? kept.inner : 0;
  rules.listed = scope.take<std::int32_t>(rows * rules.room);
  if (penalties.applies()) params.inputs[0] = penalize(call, engine, scope, params, penalties);
  draw_tokens(call, engine, params, rules);
  require_each(call, engine, rows, valid_logits_test{rules.sampled, params.mask});
  if (kept.present && args.refuse_overflow)
    require_each(call, engine, rows, set_fits_test{rules.sampled, params.mask, rules.room});
  if (penalties.applies() && results.logprobs.present) {
    sampling_params plain = rules;
    plain.is_greedy = true;
    plain.lists = false;
    plain.sampled = scope.take<sampled_token>(rows);
    draw_tokens(call, engine, {params.rows, params.mask, {own}}, plain);
    for_each_index(call, engine, rows,
                   unpenalized_logprob{plain.sampled, own, params.mask, scale, rules.sampled});
  }
  for_each_index(call, engine, rows * rules.room,
                 write_kept_entry{rules.sampled, params.mask, rules.listed, kept});
  params.output = probabilities;
  if (params.output.present)
    for_each_logits(call, engine, params, probabilities_program{scale, rules.sampled});
  for_each_index(call, engine, rows, results);
  engine.conclude(call);
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
