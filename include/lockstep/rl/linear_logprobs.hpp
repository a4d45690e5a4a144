// Log-probs and entropy straight from hidden states and the output weight. The logits exist only a
// tile at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "lockstep/core/arguments.hpp"
#include "lockstep/embed/embed.hpp"
#include "lockstep/rl/detail/linear_logprobs/tiles.hpp"
#include "lockstep/rl/logprobs.hpp"

namespace lockstep {

inline constexpr std::int64_t default_linear_workspace_bytes = std::int64_t{128} << 20;

template <class Space = host>
struct linear_logprobs_args {
  /// (vocab, feature), in the hidden states' dtype.
  table_input<Space> weight;
  required_argument<product_function> product;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  token_output<Space> logprobs;
  optional_operand<token_output<Space>> entropy = {};
  detail::logsumexp_field<Space, detail::use::write> logsumexp = {};  ///< The gradient needs it.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::optional<real> soft_cap = {};  ///< Applied to the logits before the temperature.
  integer workspace_bytes =
      default_linear_workspace_bytes;  ///< The executor keeps it for later calls.
  /// With it a device works on this many tokens, and is not waited for to learn how many are live.
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};  ///< If `weight` is one.
  std::string_view name = "vocabulary";   ///< What errors call the vocabulary.
  std::string_view label = {};  ///< With a shard, it is compared in place of the file and line.
};

/// Give what the forward call had, and what it wrote.
template <class Space = host>
struct linear_logprobs_grad_args {
  table_input<Space> weight;
  required_argument<product_function> product;
  bounded_input<Space> tokens;
  optional_operand<mask_input<Space>> mask = {};
  /// The loss's gradient with respect to the log-probs and to the entropy. Give at least one.
  optional_operand<token_input<Space>> grad_logprobs = {};
  optional_operand<token_input<Space>> grad_entropy = {};
  detail::logsumexp_input<Space> saved_logsumexp;
  optional_operand<token_input<Space>> saved_entropy = {};  ///< For `grad_entropy`.
  /// Any of the three float types. It may be the hidden states themselves.
  optional_operand<feature_output<Space>> grad_hidden = {};
  /// In the weight's dtype, or f32.
  optional_operand<table_output<Space>> grad_weight = {};
  flag accumulate = false;  ///< Add to `grad_weight`, instead of overwriting it.
  real temperature = 1;
  std::optional<integer> ignore_index = {};
  std::optional<real> soft_cap = {};
  integer workspace_bytes = default_linear_workspace_bytes;
  std::optional<integer> most_live_tokens = {};
  std::optional<vocab_shard> shard = {};
  std::string_view name = "vocabulary";
};

namespace detail::inline LOCKSTEP_BUILD {

template <class Hidden, class Args>
linear_params check_linear(const call_info& call, memory_probe probe, row_checker& check,
                           const Hidden& hidden, const Args& args) {
  if (!args.product)
    call.refuse("product", "missing",
                "give cblas_product, cublas_product or a function of your own");
  const token_array states = check.take("hidden", hidden);
  const any_view& weight = check_table(call, probe, "weight", args.weight);
  if (weight.type() != states.type) {
    call.refuse("weight", name_of(weight.type()),
                text("give it the hidden states' ", name_of(states.type)));
  }
  if (weight.extents()[1] != states.inner || states.inner == 0) {
    call.refuse_shape("hidden", hidden.values.shape_text(), "weight is", weight.shape_text(),
                      "give both the same number of features, at least 1");
  }
  const std::int64_t rows = weight.extents()[0];
  const vocab_window window =
      args.shard ? vocab_window::of(call, *args.shard, rows) : vocab_window{0, rows, rows};
  linear_params params{check_tokens(call, check, args, window.vocabulary),
                       states,
                       weight,
                       window,
                       args.product.given(),
                       args.soft_cap ? require_positive(call, "soft_cap", *args.soft_cap) : 0,
                       require_at_least(call, "workspace_bytes", args.workspace_bytes, 0),
                       {}};
  if (args.most_live_tokens)
    params.most_live_tokens = require_at_least(call, "most_live_tokens", *args.most_live_tokens, 0);
  return params;
}

LOCKSTEP_LAZY
void check_weight_gradient(const call_info& call, const row_checker& check, const any_view& grad,
                           const any_view& weight) {
  if (grad.type() != weight.type() && grad.type() != dtype::f32) {
    call.refuse("grad_weight", name_of(grad.type()),
                text("give it f32, or the weight's ", name_of(weight.type())));
  }
  if (!std::ranges::equal(grad.extents(), weight.extents())) {
    call.refuse_shape("grad_weight", grad.shape_text(), "weight is", weight.shape_text(),
                      "give both the same shape");
  }
  check.keep_apart("grad_weight", grad, use::write);
  if (overlap(grad, weight)) refuse_overlap(call, "grad_weight", "weight");
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_BUILD {

/// `token_logprobs` of the logits hidden * weight^T, which are never stored.
///
///   hidden (batch, seq, feature), weight (vocab, feature), tokens (batch, seq)
///   -> logprobs, entropy (batch, seq)
///
/// Only live tokens are multiplied. With a `shard` it is one collective, as `sharded_logprobs` is.
/// It throws `index_error` as `token_logprobs` does.
template <executor Exec, class Hidden>
void linear_logprobs(Exec& exec, Hidden&& hidden,
                     const linear_logprobs_args<detail::space_of<Exec>>& args,
                     call_site site = call_site::here()) {
  using namespace detail;
  const feature_input<space_of<Exec>> erased(static_cast<Hidden&&>(hidden));
  run_collective(
      {"linear_logprobs", site}, args.shard ? args.shard->group.get() : local,
      [&](const collective_call& coll) {
        const call_info& call = coll.call();
        auto& engine = engine_of(exec);
        row_checker check(call, engine.probe());
        linear_params params = check_linear(call, engine.probe(), check, erased, args);
        take_scores(check, args, params.scores);
        check.keep_apart("weight", params.weight, use::read);
        const linear_gradients none = {};
        visit_operand_type(hidden, params.hidden.type, [&]<class T>(T) {
          linear_walk<T, std::remove_reference_t<decltype(engine)>> walk(call, engine, params,
                                                                         coll.size(), none);
          if (args.shard)
            begin_scoring(coll, args.label, params.scores, walk.slots(), params.window, params.cap);
          finish_scoring(coll, engine, params.scores, walk.score(coll.rank(), coll.size()));
        });
      });
}

/// The gradients of a loss with respect to the operands of `linear_logprobs`. It computes each tile
/// of logits again, and passes over tokens that are masked or whose incoming gradients are 0.
///
///   hidden, weight, grad_logprobs, grad_entropy -> grad_hidden, grad_weight
///
/// It does not communicate: with a `shard`, sum `grad_hidden` over the group afterwards.
template <executor Exec, class Hidden>
void linear_logprobs_grad(Exec& exec, Hidden&& hidden,
                          const linear_logprobs_grad_args<detail::space_of<Exec>>& args,
                          call_site site = call_site::here()) {
  using namespace detail;
  const call_info call{"linear_logprobs_grad", site};
  auto& engine = engine_of(exec);
  const feature_input<space_of<Exec>> erased(static_cast<Hidden&&>(hidden));
  if (!args.grad_hidden.present && !args.grad_weight.present) {
    call.refuse("grad_hidden", "missing", "give it, or grad_weight, or both");
  }
  row_checker check(call, engine.probe());
  const linear_params params = check_linear(call, engine.probe(), check, erased, args);
  linear_gradients gradients{take_incoming(check, args),
                             check.take("grad_hidden", args.grad_hidden), nullptr, args.accumulate};
  check_incoming(call, gradients.incoming);
  check.keep_apart("weight", params.weight, use::read);
  if (gradients.hidden.present && gradients.hidden.inner != params.hidden.inner) {
    call.refuse_shape("grad_hidden", args.grad_hidden.values.shape_text(), "hidden is",
                      erased.values.shape_text(), "give both the same shape");
  }
  if (args.grad_weight.present) {
    gradients.weight = &check_table(call, engine.probe(), "grad_weight", args.grad_weight);
    check_weight_gradient(call, check, *gradients.weight, params.weight);
  }
  visit_operand_type(hidden, params.hidden.type, [&]<class T>(T) {
    linear_walk<T, std::remove_reference_t<decltype(engine)>>(call, engine, params, 0, gradients)
        .differentiate();
  });
}

}  // namespace LOCKSTEP_BUILD
}  // namespace lockstep
