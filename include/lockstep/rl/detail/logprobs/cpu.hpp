// Log-probs and their gradient on the CPU: each token's row of logits belongs to one thread.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/cpu/engine.hpp"
#include "lockstep/rl/detail/log_softmax/cpu.hpp"
#include "lockstep/rl/detail/logprobs/formula.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// What a worker needs to process one token.
template <class T>
struct token_logits {
  const row_span& row;
  std::int64_t column;
  std::int64_t number;
  live_index target;  ///< If it is not live, the logits must not be read.
  T* spare;           ///< A buffer of one row, if any operand is strided.
  weight_cache<T> cache;

  /// The token's logits, copied to `spare` if they are strided.
  [[nodiscard]] const T* read(simd_level level, const token_array& logits) const noexcept {
    if (logits.inner_stride == 1) return logits.at<T>(row, column);
    copy_run(level, {reinterpret_cast<std::byte*>(spare), logits.type},
             {logits.at(row, column), logits.type, logits.inner_stride}, logits.inner);
    return spare;
  }

  [[nodiscard]] float target_logit(const logprobs_params& params, const T* logits) const noexcept {
    const std::int64_t own = params.column_of(target.value);
    return own < params.logits.inner ? static_cast<float>(logits[own]) : 0;
  }

  /// Prefetches this row some blocks ahead of the sums, and past its end into whatever follows.
  static read_ahead prefetch_along(const T* logits, std::int64_t blocks) noexcept {
    constexpr auto size = std::int64_t{sizeof(T)};
    return {logits, blocks * softmax_block * size + 4096, wide_count * size};
  }
};

/// Checks the token ids, and calls `body(token_logits<T>)` for every token, in parallel.
template <class T, class Body>
void for_each_token(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                    bool strided, bool caches_weights, const Body& body) {
  require_in_range(call, params.tokens, params.limit);
  const std::int64_t tokens = params.tokens.rows.tokens;
  const double nanoseconds =
      static_cast<double>(tokens) * (60 + 0.3 * static_cast<double>(params.logits.inner));
  const int workers = engine.workers_for(tokens, nanoseconds);
  const std::int64_t count = params.logits.inner;
  const std::int64_t row_bytes =
      strided ? checked_round_up(call, count * std::int64_t{sizeof(T)}, cache_line) : 0;
  const worker_buffers spare(call, engine.workspace, workers,
                             row_bytes + (caches_weights ? weight_cache<T>::bytes_for(count) : 0));
  engine.parallel_for(tokens, workers, [&](std::int64_t begin, std::int64_t end, int worker) {
    const auto cache =
        caches_weights ? weight_cache<T>(spare.of(worker) + row_bytes, count) : weight_cache<T>();
    params.tokens.rows.for_each_token(
        begin, end, [&](const row_span& row, auto column, auto number) {
          body(token_logits<T>{row, column, number, params.tokens.at(row, column),
                               spare.of<T>(worker), cache});
        });
    finish_streaming();
  });
}

template <class T>
void compute_logprobs(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                      bool refuse_non_finite) {
  const row_layout& rows = params.tokens.rows;
  workspace_scope scope(call, engine.workspace);
  // A refused call writes nothing, so the outputs are buffered until all are known to be finite.
  auto* const held = refuse_non_finite ? scope.take<token_outputs>(rows.tokens) : nullptr;
  for_each_token<T>(
      call, engine, params, params.logits.inner_stride != 1, false,
      [&](const token_logits<T>& token) {
        token_outputs outputs;
        if (token.target) {
          const T* const logits = token.read(engine.level(), params.logits);
          read_ahead ahead = token.prefetch_along(logits, 1);
          const softmax_sums sums =
              sums_of(engine.level(), logits, params.logits.inner, params.scale, ahead);
          const float target_logit = token.target_logit(params, logits);
          if (params.partials != nullptr)
            return params.add_partial(token.number, token.target.value, sums, target_logit);
          outputs =
              params.outputs_of(row_distribution::from_sums(sums, params.scale), target_logit);
        }
        held != nullptr ? void(held[token.number] = outputs)
                        : params.write(token.row, token.column, outputs);
      });
  if (held == nullptr) return;
  rows.for_each_token(0, rows.tokens, [&](const row_span& row, std::int64_t column, auto number) {
    if (std::isnan(held[number].logsumexp)) refuse_non_finite_logits(call, row.index, column);
  });
  rows.for_each_token(0, rows.tokens, [&](const row_span& row, std::int64_t column, auto number) {
    params.write(row, column, held[number]);
  });
}

template <class T>
void compute_token_grad(simd_level level, const logprobs_params& params,
                        const gradient_params& backward, stores mode,
                        const token_logits<T>& token) noexcept {
  const row_span& row = token.row;
  const std::int64_t column = token.column;
  const std::int64_t count = params.logits.inner;
  const element_run grad{backward.grad.at(row, column), backward.grad.type,
                         backward.grad.inner_stride};
  gradient_inputs inputs =
      token.target ? backward.inputs_at(params, row, column) : gradient_inputs{};
  if (!inputs.needs_logits) {
    params.write(row, column, {});
    return zero_run(level, grad, count, mode);
  }

  const T* const logits = token.read(level, params.logits);
  const float target_logit = token.target_logit(params, logits);
  row_distribution distribution = {};
  read_ahead ahead = token.prefetch_along(logits, 0);
  if (inputs.needs_distribution()) {
    // Both passes read this row from the cache. The first prefetches the next token's row, which
    // leaves the memory free for the second's writes.
    if (column + 1 < row.length) ahead.offset = params.logits.token_step;
    distribution = row_distribution::from_sums(
        sums_of(level, logits, count, params.scale, ahead, token.cache), params.scale);
    ahead = {logits, 0, 0};
    params.write(row, column, params.outputs_of(distribution, target_logit));
  }
  if (backward.loss != nullptr) {
    const token_gradients upstream = (*backward.loss)(row, column);
    if (upstream.of_logprob == 0 && upstream.of_entropy == 0)
      return zero_run(level, grad, count, mode);
    inputs.of_logprob = upstream.of_logprob;
    inputs.of_entropy = upstream.of_entropy;
  }
  const logits_gradient gradient = inputs.gradient(distribution, params.scale, target_logit);
  T* const to = grad.stride == 1 ? reinterpret_cast<T*>(grad.data) : token.spare;
  write_gradient(level, to, logits, count, gradient, to == logits ? stores::cached : mode, ahead,
                 token.cache);
  if (const std::int64_t own = params.column_of(token.target.value); own < count)
    to[own] = gradient.at_target();
  if (grad.stride != 1) copy_run(level, grad, {reinterpret_cast<std::byte*>(to), grad.type}, count);
}

template <class T>
void compute_logits_grad(const call_info& call, cpu_engine& engine, const logprobs_params& params,
                         const gradient_params& backward) {
  const bool strided = params.logits.inner_stride != 1 || backward.grad.inner_stride != 1;
  const std::int64_t bytes =
      params.tokens.rows.tokens * params.logits.inner * std::int64_t{sizeof(T)};
  const stores mode = strided ? stores::cached : stores_for(bytes);
  const bool sums_each_row =
      weight_cache<T>::is_worthwhile && !backward.is_partial && !backward.saved_logsumexp.present;
  for_each_token<T>(call, engine, params, strided, sums_each_row,
                    [&](const token_logits<T>& token) {
                      compute_token_grad(engine.level(), params, backward, mode, token);
                    });
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
