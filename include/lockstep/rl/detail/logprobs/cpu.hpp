// Log-probs and their gradient on the CPU: each token's row of logits belongs to one thread.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/rl/detail/log_softmax/cpu.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// One token's logits, contiguous.
template <class T>
struct token_logits {
  const row_span& row;
  std::int64_t column;
  std::int64_t number;
  live_index target;  ///< Where it is not live, the logits must stay unread.
  T* spare;           ///< Room for one row, if any operand is strided.
  kept_weights<T> kept;

  [[nodiscard]] const T* read(simd_level level, const token_array& logits) const noexcept {
    if (logits.inner_stride == 1) return logits.at<T>(row, column);
    copy_run(level, {reinterpret_cast<std::byte*>(spare), logits.type},
             {logits.at(row, column), logits.type, logits.inner_stride}, logits.inner);
    return spare;
  }

  [[nodiscard]] float own_logit(const logprobs_params& params, const T* logits) const noexcept {
    const std::int64_t own = params.column_of(target.value);
    return own < params.logits.inner ? static_cast<float>(logits[own]) : 0;
  }

  /// Along the row itself, some blocks ahead of the sums, and on into whatever follows it.
  static read_ahead along(const T* logits, std::int64_t blocks) noexcept {
    constexpr auto size = std::int64_t{sizeof(T)};
    return {logits, blocks * logits_row<T>::block * size + 4096, wide_count * size};
  }
};

template <class T, class Body>
void for_each_token(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                    bool strided, bool keeps_weights, const Body& body) {
  require_in_range(call, params.tokens, params.limit);
  const std::int64_t tokens = params.tokens.rows.tokens;
  const double nanoseconds =
      static_cast<double>(tokens) * (60 + 0.3 * static_cast<double>(params.logits.inner));
  const int workers = engine.workers_for(tokens, nanoseconds);
  const std::int64_t count = params.logits.inner;
  const std::int64_t row_bytes =
      strided ? checked_round_up(call, count * std::int64_t{sizeof(T)}, cache_line) : 0;
  const worker_blocks spare(call, engine.scratch, workers,
                            row_bytes + (keeps_weights ? kept_weights<T>::bytes_for(count) : 0));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    const auto kept =
        keeps_weights ? kept_weights<T>(spare.of(worker) + row_bytes, count) : kept_weights<T>();
    params.tokens.rows.for_each_token(
        begin, end, [&](const row_span& row, auto column, auto number) {
          body(token_logits<T>{row, column, number, params.tokens.at(row, column),
                               spare.of<T>(worker), kept});
        });
    finish_streaming();
  });
}

template <class T>
void score_tokens(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                  bool refuse_non_finite) {
  const row_layout& rows = params.tokens.rows;
  // A refused call writes nothing, so the scores wait until all are known to be good.
  auto* const held =
      refuse_non_finite ? engine.staging.reserve<token_scores>(call, rows.tokens) : nullptr;
  for_each_token<T>(
      call, engine, params, params.logits.inner_stride != 1, false,
      [&](const token_logits<T>& token) {
        token_scores scores;
        if (token.target) {
          const T* const logits = token.read(engine.level(), params.logits);
          read_ahead ahead = token.along(logits, 1);
          const softmax_sums sums =
              sums_of(engine.level(), logits, params.logits.inner, params.scale, ahead);
          const float target_logit = token.own_logit(params, logits);
          if (params.vocab_parts != nullptr)
            return params.add_part(token.number, token.target.value, sums, target_logit);
          scores = params.scores_of(row_distribution::from_sums(sums, params.scale), target_logit);
        }
        held != nullptr ? void(held[token.number] = scores)
                        : params.write(token.row, token.column, scores);
      });
  if (held == nullptr) return;
  rows.for_each_token(0, rows.tokens, [&](const row_span& row, std::int64_t column, auto number) {
    if (std::isnan(held[number].logsumexp)) refuse_broken_logits(call, row.index, column);
  });
  rows.for_each_token(0, rows.tokens, [&](const row_span& row, std::int64_t column, auto number) {
    params.write(row, column, held[number]);
  });
}

template <class T>
void differentiate_token(simd_level level, const logprobs_params& params,
                         const gradient_params& more, stores mode,
                         const token_logits<T>& token) noexcept {
  const row_span& row = token.row;
  const std::int64_t column = token.column;
  const std::int64_t count = params.logits.inner;
  const element_run grad{more.grad.at(row, column), more.grad.type, more.grad.inner_stride};
  const gradient_inputs inputs =
      token.target ? more.inputs_at(params, row, column) : gradient_inputs{};
  if (!inputs.needs_logits) {
    params.write(row, column, {});
    return zero_run(level, grad, count, mode);
  }

  const T* const logits = token.read(level, params.logits);
  const float target_logit = token.own_logit(params, logits);
  row_distribution distribution = {};
  read_ahead ahead = token.along(logits, 0);
  if (inputs.needs_distribution()) {
    // Two passes over a row that is in the cache; together they fetch the next token's row.
    const bool is_last = column + 1 == row.length;
    ahead = {logits, is_last ? 0 : params.logits.token_step, ahead.pace / 2};
    distribution = row_distribution::from_sums(
        sums_of(level, logits, count, params.scale, ahead, token.kept), params.scale);
    params.write(row, column, params.scores_of(distribution, target_logit));
  }
  const logits_gradient gradient = inputs.gradient(distribution, params.scale, target_logit);
  T* const to = grad.stride == 1 ? reinterpret_cast<T*>(grad.data) : token.spare;
  write_gradient(level, to, logits, count, gradient, to == logits ? stores::cached : mode, ahead,
                 token.kept);
  if (const std::int64_t own = params.column_of(token.target.value); own < count)
    to[own] = gradient.at_target();
  if (grad.stride != 1) copy_run(level, grad, {reinterpret_cast<std::byte*>(to), grad.type}, count);
}

template <class T>
void differentiate_tokens(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                          const gradient_params& more) {
  const bool strided = params.logits.inner_stride != 1 || more.grad.inner_stride != 1;
  const std::int64_t bytes =
      params.tokens.rows.tokens * params.logits.inner * std::int64_t{sizeof(T)};
  const stores mode = strided ? stores::cached : stores_for(bytes);
  const bool sums_each_row =
      kept_weights<T>::pays && !more.is_part && !more.saved_logsumexp.present;
  for_each_token<T>(call, engine, params, strided, sums_each_row,
                    [&](const token_logits<T>& token) {
                      differentiate_token(engine.level(), params, more, mode, token);
                    });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
