// GPT-2 on libtorch. It owns no parameters: its weights and gradients are views of lockstep's.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <torch/csrc/autograd/variable.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <lockstep/train/flat_parameters.hpp>
#include <lockstep/train/gradient_reducer.hpp>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "pretrained.hpp"

namespace grpo {

namespace ls = lockstep;

/// The parameters under transformers' names, in the order of the forward pass. The output layer
/// uses the token embedding's weight, and so has none of its own.
inline std::vector<ls::parameter_spec> parameters_of(const pretrained& model) {
  std::vector<ls::parameter_spec> specs;
  const auto add = [&](const std::string& name, const std::vector<std::int64_t>& shape) {
    specs.push_back({.name = "transformer." + name, .type = ls::dtype::f32, .shape = shape});
  };
  const auto add_layer = [&](const std::string& name, const std::vector<std::int64_t>& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.back()});
  };
  add("wte.weight", {model.vocabulary, model.width});
  add("wpe.weight", {model.positions, model.width});
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    const std::string block = "h." + std::to_string(layer);
    add_layer(block + ".ln_1", {model.width});
    add_layer(block + ".attn.c_attn", {model.width, 3 * model.width});
    add_layer(block + ".attn.c_proj", {model.width, model.width});
    add_layer(block + ".ln_2", {model.width});
    add_layer(block + ".mlp.c_fc", {model.width, model.inner_width});
    add_layer(block + ".mlp.c_proj", {model.inner_width, model.width});
  }
  add_layer("ln_f", {model.width});
  return specs;
}

/// The keys and values of the positions that the model has seen, by layer.
struct kv_cache {
  std::int64_t length = 0;
  std::map<std::string, std::pair<at::Tensor, at::Tensor>> layers;
};

class gpt2 {
 public:
  gpt2(const pretrained& sizes, const ls::flat_parameters& parameters, at::Device device)
      : sizes_(sizes), device_(device) {
    for (const ls::named_tensor& weight : parameters.weights())
      weights_[weight.name] = borrow(weight.values);
  }

  /// Makes backward passes add to the flat gradients, and tell the reducer of each one that is
  /// complete. It can then send that one while autograd works on the earlier layers.
  void train_with(const ls::flat_parameters& parameters, ls::gradient_reducer& reducer) {
    for (const ls::named_tensor& gradient : parameters.gradients()) {
      const at::Tensor& weight = weights_.at(gradient.name);
      weight.set_requires_grad(true);
      weight.mutable_grad() = borrow(gradient.values);
      torch::autograd::impl::set_post_acc_grad_hooks(
          weight, std::make_unique<ready_hook>(reducer, gradient.name));
    }
  }

  /// tokens (batch, seq) -> logits (batch, last, vocab), for the `last` positions only. The tokens
  /// follow those in the cache, and are added to it. There is no dropout.
  [[nodiscard]] at::Tensor logits(const at::Tensor& tokens, std::int64_t last,
                                  kv_cache& cache) const {
    const std::int64_t seen = std::exchange(cache.length, cache.length + tokens.size(1));
    const at::Tensor positions = at::arange(cache.length, tokens.options());
    const at::Tensor is_later = positions.gt(positions.slice(0, seen).unsqueeze(1));

    at::Tensor x = at::embedding(weight("wte.weight"), tokens)
                       .add(weight("wpe.weight").slice(0, seen, cache.length));
    for (std::int64_t layer = 0; layer < sizes_.layers; ++layer) {
      const std::string block = "h." + std::to_string(layer);
      x = x.add(attention(block + ".attn", norm(block + ".ln_1", x), is_later, cache));
      const at::Tensor inner = linear(block + ".mlp.c_fc", norm(block + ".ln_2", x));
      x = x.add(linear(block + ".mlp.c_proj", at::gelu(inner, "tanh")));
    }
    return norm("ln_f", x.slice(1, -last)).matmul(weight("wte.weight").t());
  }

  [[nodiscard]] at::Device device() const { return device_; }

 private:
  struct ready_hook : torch::autograd::PostAccumulateGradHook {
    ready_hook(ls::gradient_reducer& to_tell, std::string of_weight)
        : reducer(to_tell), name(std::move(of_weight)) {}
    void operator()(const at::Tensor& /*weight*/) override { reducer.ready(name); }

    ls::gradient_reducer& reducer;
    std::string name;
  };

  [[nodiscard]] at::Tensor borrow(const ls::any_view& values) const {
    return at::from_blob(values.data(), {values.extents().data(), values.extents().size()},
                         at::device(device_).dtype(at::kFloat));
  }

  [[nodiscard]] const at::Tensor& weight(const std::string& name) const {
    return weights_.at("transformer." + name);
  }

  [[nodiscard]] at::Tensor linear(const std::string& name, const at::Tensor& x) const {
    return x.matmul(weight(name + ".weight")).add(weight(name + ".bias"));
  }

  [[nodiscard]] at::Tensor norm(const std::string& name, const at::Tensor& x) const {
    return at::layer_norm(x, sizes_.width, weight(name + ".weight"), weight(name + ".bias"),
                          sizes_.epsilon);
  }

  [[nodiscard]] at::Tensor attention(const std::string& name, const at::Tensor& x,
                                     const at::Tensor& is_later, kv_cache& cache) const {
    // Queries, keys and values, each (batch, head, seq, feature).
    const std::vector<at::Tensor> parts = linear(name + ".c_attn", x)
                                              .view({x.size(0), x.size(1), 3, sizes_.heads, -1})
                                              .permute({2, 0, 3, 1, 4})
                                              .unbind();
    auto& [keys, values] = cache.layers[name];
    keys = keys.defined() ? at::cat({keys, parts[1]}, 2) : parts[1];
    values = values.defined() ? at::cat({values, parts[2]}, 2) : parts[2];
    const at::Tensor shares = parts[0]
                                  .matmul(keys.transpose(2, 3))
                                  .div(std::sqrt(static_cast<double>(keys.size(3))))
                                  .masked_fill(is_later, -std::numeric_limits<double>::infinity())
                                  .softmax(3);
    return linear(name + ".c_proj", shares.matmul(values).transpose(1, 2).flatten(2));
  }

  const pretrained& sizes_;
  at::Device device_;
  std::map<std::string, at::Tensor> weights_;
};

}  // namespace grpo
