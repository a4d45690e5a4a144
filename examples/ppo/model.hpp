// The network and its optimizer: the part that a framework would bring.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <random>
#include <vector>

#include "batch.hpp"

namespace ppo {

inline constexpr int features = 64;
inline constexpr int most_positions = 60;

inline float dot(const float* a, const float* b) {
  std::array<float, 16> sums = {};  // Separate sums let the compiler use SIMD.
  for (std::size_t i = 0; i < features; i += sums.size()) {
#pragma GCC unroll 16
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (std::size_t lane = 0; lane < 4; ++lane) {
    sums[lane] += sums[lane + 4] + sums[lane + 8] + sums[lane + 12];
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

inline void add_scaled(float* __restrict to, const float* __restrict from, float scale) {
#pragma GCC unroll 16
  for (int i = 0; i < features; ++i) to[i] += scale * from[i];
}

struct activations {
  ls::tensor<float, ax::batch, ax::seq, ax::feature> hidden;
  ls::tensor<float, ax::batch, ax::seq, ax::vocab> outputs;

  /// The one output of a critic.
  [[nodiscard]] auto values() { return outputs.view().select(ax::vocab{}, 0); }
};

/// outputs = head * relu(an embedding of the position + one of each of the last few tokens)
///
/// An actor has one output for each token of the vocabulary, and a critic has one in all.
class network {
 public:
  network(int vocabulary, int outputs, random_bits& random) : vocabulary_(vocabulary) {
    layers_.emplace_back(most_positions, 0.1F, random);
    for (int i = 0; i < context_length; ++i) layers_.emplace_back(vocabulary, 0.1F, random);
    layers_.emplace_back(outputs, 0.01F, random);
  }

  [[nodiscard]] int vocabulary() const { return vocabulary_; }
  [[nodiscard]] std::vector<ls::any_view> weights() { return list(&layer::weights); }
  [[nodiscard]] std::vector<ls::any_view> gradients() { return list(&layer::gradient); }

  [[nodiscard]] activations forward(ls::cpu_executor& exec, const window& at) const {
    const matrix& head = layers_.back().weights;
    const std::int64_t outputs = head.extent(entry{});
    activations made{decltype(made.hidden)(at.rows(), at.columns(), features),
                     decltype(made.outputs)(at.rows(), at.columns(), outputs)};
    auto looked_up = made.hidden;
    for (std::size_t table = 0; table < tables; ++table) {
      ls::embed(exec, layers_[table].weights,
                {.indices = indices(at, table), .mask = at.mask, .out = looked_up});
      for_each_live(at, [&](std::int64_t place) {
        add_scaled(made.hidden.data() + place * features, looked_up.data() + place * features, 1);
      });
    }
    for_each_live(at, [&](std::int64_t place) {
      float* const hidden = made.hidden.data() + place * features;
      float* const out = made.outputs.data() + place * outputs;
      for (int i = 0; i < features; ++i) hidden[i] = hidden[i] > 0 ? hidden[i] : 0;
      for (std::int64_t i = 0; i < outputs; ++i) out[i] = dot(hidden, head.data() + i * features);
    });
    return made;
  }

  /// Adds to the gradients. The caller has overwritten `pass.outputs` with the loss's gradient.
  void backward(ls::cpu_executor& exec, const window& at, const activations& pass) {
    layer& head = layers_.back();
    const std::int64_t outputs = head.weights.extent(entry{});
    decltype(pass.hidden) grad_hidden(pass.hidden.extents());
    for_each_live(at, [&](std::int64_t place) {
      const float* const hidden = pass.hidden.data() + place * features;
      const float* const grad_out = pass.outputs.data() + place * outputs;
      float* const grad = grad_hidden.data() + place * features;
      for (std::int64_t i = 0; i < outputs; ++i) {
        add_scaled(grad, head.weights.data() + i * features, grad_out[i]);
        add_scaled(head.gradient.data() + i * features, hidden, grad_out[i]);
      }
      for (int i = 0; i < features; ++i) grad[i] = hidden[i] > 0 ? grad[i] : 0;
    });
    for (std::size_t table = 0; table < tables; ++table) {
      ls::embed_grad(exec, layers_[table].gradient,
                     {.indices = indices(at, table),
                      .mask = at.mask,
                      .grad_out = grad_hidden,
                      .accumulate = true});
    }
  }

  /// One step of RMSProp, which also clears the gradients.
  void descend(float learning_rate) {
    constexpr float decay = 0.99F;
    constexpr float least_square = 1e-12F;
    filled_ = decay * filled_ + (1 - decay);
    const float rate = learning_rate * std::sqrt(filled_);
    for (layer& each : layers_) {
      float* weight = each.weights.data();
      float* square = each.mean_square.data();
      for (float& grad : each.gradient) {
        *square = decay * *square + (1 - decay) * (grad * grad + least_square);
        *weight++ -= rate * grad / std::sqrt(*square++);
        grad = 0;
      }
    }
  }

 private:
  struct entry {};  // Any empty struct is an axis.
  using matrix = ls::tensor<float, entry, ax::feature>;

  struct layer {
    layer(int entries, float spread, random_bits& random)
        : weights(entries, features), gradient(weights.extents()), mean_square(weights.extents()) {
      std::normal_distribution<float> normal(0, spread);
      for (float& weight : weights) weight = normal(random);
    }
    matrix weights;
    matrix gradient;
    matrix mean_square;
  };

  /// Table 0 is for the position, and table n for the token n places back.
  static constexpr std::size_t tables = 1 + context_length;
  static per_token_view<std::int32_t> indices(const window& at, std::size_t table) {
    return table == 0 ? at.positions : at.tokens(static_cast<int>(table));
  }

  template <class Body>
  static void for_each_live(const window& at, const Body& body) {
    for (std::int64_t row = 0; row < at.rows(); ++row) {
      for (std::int64_t column = 0; column < at.columns(); ++column) {
        if (at.mask(row, column)) body(row * at.columns() + column);
      }
    }
  }

  std::vector<ls::any_view> list(matrix layer::* part) {
    std::vector<ls::any_view> views;
    views.reserve(layers_.size());
    for (layer& each : layers_) views.emplace_back(each.*part);
    return views;
  }

  int vocabulary_;
  std::vector<layer> layers_;  // The tables, then the head.
  float filled_ = 0;           // Corrects the mean squares for having started at zero.
};

}  // namespace ppo
