// The definitions of rl/linear_loss.hpp: validation, and the loss of each block of tokens.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/rl/detail/linear_logprobs/checks.hpp"
#include "lockstep/rl/detail/linear_logprobs/kept.hpp"
#include "lockstep/rl/detail/linear_logprobs/tiles.hpp"
#include "lockstep/rl/detail/token_loss/impl.hpp"
#include "lockstep/rl/linear_loss.hpp"

namespace lockstep::detail {

struct clear_scores {
  logprobs_params params;

  LOCKSTEP_FORMULA void operator()(std::int64_t number) const noexcept {
    const token_address token = params.tokens.rows.address_of(number);
    params.write(token.row, token.column, {});
  }
};

/// Copies a block's log-probs and entropy to their places among all tokens.
struct scatter_scores {
  logprobs_params params;
  const compacted_token* compacted;

  LOCKSTEP_FORMULA void operator()(std::int64_t slot) const noexcept {
    const compacted_token& own = compacted[slot];
    if (own.number < 0) return;
    const token_address token = params.tokens.rows.address_of(own.number);
    params.write(token.row, token.column, {own.logprob, own.entropy});
  }
};

struct gather_upstream {
  row_layout rows;
  gradient_params upstream;
  compacted_token* compacted;

  LOCKSTEP_FORMULA void operator()(std::int64_t slot) const noexcept {
    compacted_token& own = compacted[slot];
    if (own.number < 0) return;
    const token_address token = rows.address_of(own.number);
    own.grad_logprob = upstream.grad_logprobs.real_at(token.row, token.column);
    own.grad_entropy = upstream.grad_entropy.real_at(token.row, token.column);
  }
};

inline namespace LOCKSTEP_BUILD {

template <class Engine, class Space>
void compute_linear_loss(context_call& cut, Engine& engine, const feature_input<Space>& hidden,
                         const linear_loss_args<Space>& args, const any_loss<Space>& given,
                         forward_kernel<Engine> forward, backward_kernel<Engine> backward) {
  const call_info& call = cut.call();
  row_checker check(call, engine.probe());
  linear_params params = check_linear(call, engine.probe(), check, hidden, args);
  logprobs_params& scores = params.logprobs;
  scores.logprobs = check.take("logprobs", args.logprobs);
  scores.entropy = check.take("entropy", args.entropy);
  const token_array kept = check.take("kept", args.kept);
  const token_loss<Engine> loss(cut, engine, check, given, scores);
  linear_gradients gradients =
      check_linear_gradients(call, engine.probe(), check, hidden, args, params, {});
  const row_layout& rows = scores.tokens.rows;
  workspace_scope scope(call, engine.workspace);
  gradient_params upstream = loss.take_upstream(scope);

  if (!kept.present) {
    // With fewer tokens in a block, three products are slower than four of the best shapes.
    constexpr std::int64_t fewest_rows = 128;
    const linear_needs needs = needs_of(params, 0, gradients);
    const std::int64_t block_rows = needs.whole_rows_in(call, params.workspace_bytes);
    if (!loss.needs_whole_rows() &&
        block_rows >= std::clamp<std::int64_t>(needs.slots, 1, fewest_rows)) {
      linear_pass<Engine> pass(call, engine, params, 0, gradients, block_rows);
      for_each_index(call, engine, rows.tokens, clear_scores{scores});
      // The loss runs on all tokens for each block, which costs nothing beside the products.
      pass.forward_and_backward(forward, backward, [&](compacted_token* block, std::int64_t count) {
        for_each_index(call, engine, count, scatter_scores{scores, block});
        loss.write_gradients(upstream);
        for_each_index(call, engine, count, gather_upstream{rows, upstream, block});
      });
      return loss.finish(upstream);
    }
  }

  scores.logsumexp = upstream.saved_logsumexp;
  if (kept.present) {
    forward(call, engine, kept_head<Engine>(call, engine, params, kept).params(), false);
  } else {
    const linear_gradients none = {};
    linear_pass<Engine> pass(call, engine, params, 1, none);
    for_each_index(call, engine, rows.tokens,
                   finalize_partials{scores, pass.forward(forward, 0, 1)});
  }
  loss.finish(upstream);
  scores.logprobs = scores.entropy = scores.logsumexp = {};
  gradients.upstream = upstream;
  if (kept.present)
    return kept_head<Engine>(call, engine, params, kept).backward(gradients, backward);
  linear_pass<Engine>(call, engine, params, 0, gradients).backward(backward);
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <class T, class Exec>
void linear_loss_as(const call_info& call, Exec& exec,
                    const feature_input<typename Exec::space>& hidden,
                    const linear_loss_args<typename Exec::space>& args,
                    const any_loss<typename Exec::space>& loss) {
  run_in_context(call, context_of(loss), [&](context_call& cut) {
    compute_linear_loss(cut, engine_of(exec), hidden, args, loss, forward_for<T, engine_type<Exec>>,
                        backward_for<T, engine_type<Exec>>);
  });
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
