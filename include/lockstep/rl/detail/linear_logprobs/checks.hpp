// The argument checks of the calls that take a linear head.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "lockstep/embed/detail/embed/checks.hpp"
#include "lockstep/rl/detail/linear_logprobs/params.hpp"
#include "lockstep/rl/detail/logprobs/impl.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// What errors call a head's arguments.
struct head_names {
  const char* hidden = "hidden";
  const char* weight = "weight";
  const char* bias = "bias";
  const char* logit_scale = "logit_scale";
  const char* soft_cap = "soft_cap";
};

/// Checks an operand that has one number for each row of the weight. Returns it as one column.
template <class Field>
std::optional<any_view> check_bias(const call_info& call, memory_probe probe, const char* name,
                                   const Field& field, const any_view& weight,
                                   const head_names& names = {}) {
  if (!field.present) return {};
  const any_view& bias = usable(call, name, field);
  probe(call, name, bias);
  if (bias.rank() != 1 || bias.size() != weight.extents()[0] || field.cu_seqlens) {
    call.refuse_shape(name, bias.shape_text(), text(names.weight, " is"), weight.shape_text(),
                      "give one number for each row of the weight");
  }
  const std::int64_t extents[] = {bias.size(), 1};
  const std::int64_t strides[] = {bias.size() > 1 ? bias.strides()[0] : 1, 1};
  return any_view({bias.data(), bias.type(), extents, strides, bias.space(), bias.is_writable()},
                  call.site);
}

/// Divides the temperature and the cap by the logit scale.
LOCKSTEP_LAZY
void fold_logit_scale(const call_info& call, double scale, double temperature,
                      linear_params& params, const head_names& names) {
  temperature /= require_positive(call, names.logit_scale, scale);
  if (!(temperature >= 1e-12 && temperature <= 1e12)) {
    call.refuse(names.logit_scale, text(scale),
                "keep temperature / logit_scale from 1e-12 to 1e12");
  }
  params.logprobs.scale = softmax_scale(temperature);
  if (params.cap != 0)
    params.cap = require_positive(call, "soft_cap / logit_scale", params.cap / scale);
}

/// `check_targets(vocabulary)` checks the tokens, mask and temperature.
template <class Hidden, class Args, class CheckTargets>
linear_params check_linear(const call_info& call, memory_probe probe, row_checker& check,
                           const Hidden& hidden, const Args& args,
                           const CheckTargets& check_targets, const head_names& names = {}) {
  if (!args.product)
    call.refuse("product", "missing",
                "give cblas_product, cublas_product or a function of your own");
  const token_array states = check.take(names.hidden, hidden);
  const any_view& weight = check_table(call, probe, names.weight, args.weight);
  if (weight.type() != states.type) {
    call.refuse(names.weight, name_of(weight.type()),
                text("give it the hidden states' ", name_of(states.type)));
  }
  if (weight.extents()[1] != states.inner || states.inner == 0) {
    call.refuse_shape(
        names.hidden, hidden.values.shape_text(), text(names.weight, " is"), weight.shape_text(),
        "give both the same number of features, at least 1; a weight is (vocab, feature)");
  }
  const std::int64_t rows = weight.extents()[0];
  vocab_window window{0, rows, rows};
  if constexpr (requires { args.shard; }) {
    if (args.shard) window = vocab_window::of(call, *args.shard, rows);
  }
  linear_params params{check_targets(window.vocabulary),
                       states,
                       weight,
                       window,
                       args.product.given(),
                       args.soft_cap ? require_positive(call, names.soft_cap, *args.soft_cap) : 0,
                       require_at_least(call, "workspace_bytes", args.workspace_bytes, 0),
                       {}};
  if (args.most_live_tokens)
    params.most_live_tokens = require_at_least(call, "most_live_tokens", *args.most_live_tokens, 0);
  params.bias = check_bias(call, probe, names.bias, args.bias, weight, names);
  if (params.bias && params.bias->type() != weight.type()) {
    call.refuse(names.bias, name_of(params.bias->type()),
                text("give it the weight's ", name_of(weight.type())));
  }
  fold_logit_scale(call, args.logit_scale, args.temperature, params, names);
  return params;
}

template <class Hidden, class Args>
linear_params check_linear(const call_info& call, memory_probe probe, row_checker& check,
                           const Hidden& hidden, const Args& args) {
  return check_linear(call, probe, check, hidden, args, [&](std::int64_t vocabulary) {
    return check_tokens(call, check, args, vocabulary);
  });
}

/// Call it once `check` has taken all the outputs.
LOCKSTEP_LAZY
void require_head_unwritten(const row_checker& check, const linear_params& params) {
  check.require_disjoint("weight", params.weight, use::read);
  if (params.bias) check.require_disjoint("bias", *params.bias, use::read);
}

LOCKSTEP_LAZY
void check_head_gradient(const call_info& call, const row_checker& check, const char* name,
                         const any_view& grad, const linear_params& params) {
  if (grad.type() != params.weight.type() && grad.type() != dtype::f32) {
    call.refuse(name, name_of(grad.type()),
                text("give it f32, or the weight's ", name_of(params.weight.type())));
  }
  check.require_disjoint(name, grad, use::write);
  if (overlap(grad, params.weight)) refuse_overlap(call, name, "weight");
  if (params.bias && overlap(grad, *params.bias)) refuse_overlap(call, name, "bias");
}

/// Call it once `check` has taken all the other operands.
template <class Hidden, class Args>
linear_gradients check_linear_gradients(const call_info& call, memory_probe probe,
                                        row_checker& check, const Hidden& hidden, const Args& args,
                                        const linear_params& params,
                                        const gradient_params& upstream) {
  if (!args.grad_hidden.present && !args.grad_weight.present && !args.grad_bias.present) {
    call.refuse("grad_hidden", "missing", "give at least one of it, grad_weight and grad_bias");
  }
  linear_gradients gradients{upstream, check.take("grad_hidden", args.grad_hidden), nullptr,
                             args.accumulate,
                             check_bias(call, probe, "grad_bias", args.grad_bias, params.weight)};
  require_head_unwritten(check, params);
  if (gradients.hidden.present && gradients.hidden.inner != params.hidden.inner) {
    call.refuse_shape("grad_hidden", args.grad_hidden.values.shape_text(), "hidden is",
                      hidden.values.shape_text(), "give both the same shape");
  }
  if (args.grad_weight.present) {
    const any_view& grad = check_table(call, probe, "grad_weight", args.grad_weight);
    if (!std::ranges::equal(grad.extents(), params.weight.extents())) {
      call.refuse_shape("grad_weight", grad.shape_text(), "weight is", params.weight.shape_text(),
                        "give both the same shape");
    }
    check_head_gradient(call, check, "grad_weight", grad, params);
    gradients.weight = &grad;
  }
  if (gradients.bias) {
    if (!params.bias) call.refuse("bias", "missing", "grad_bias needs the forward call's bias");
    check_head_gradient(call, check, "grad_bias", *gradients.bias, params);
    if (gradients.weight != nullptr && overlap(*gradients.bias, *gradients.weight))
      refuse_overlap(call, "grad_bias", "grad_weight");
  }
  return gradients;
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
