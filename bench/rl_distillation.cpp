// Distillation. peers/distillation.py has the same shapes and options.
#include <lockstep/rl/full_divergence.hpp>
#include <lockstep/rl/top_k_divergence.hpp>
#include <optional>
#include <string>
#include <utility>

#include "harness.hpp"

namespace {

void from_logits(benchmark::State& state, double beta, bool differentiates) {
  using logits_tensor = ls::tensor<float, ax::batch, ax::seq, ax::vocab>;
  const auto student = normal(logits_tensor(1, 128, 50257), 2);
  const auto teacher = normal(logits_tensor(student.extents()), 2);
  auto grad = differentiates ? std::optional(logits_tensor(student.extents())) : std::nullopt;
  per_token<> out(1, 128);
  const int64_t size = student.size();
  measure(state, {8 * size, differentiates ? 4 * size : 0, 2 * size}, [&] {
    ls::full_divergence(executor(), student,
                        {.teacher_logits = teacher, .divergence = out, .grad = grad, .beta = beta});
  });
}

void from_top_k(benchmark::State& state, double beta, bool differentiates) {
  using lists = ls::tensor<float, ax::batch, ax::seq, ax::choice>;
  const auto student = normal(lists(16, 1024, 32), 0.5, -4.5);
  const auto teacher = normal(lists(student.extents()), 0.5, -4.5);
  auto grad = differentiates ? std::optional(lists(student.extents())) : std::nullopt;
  per_token<> out(16, 1024);
  const int64_t size = student.size();
  measure(state, {8 * size, differentiates ? 4 * size : 0, 2 * size}, [&] {
    ls::top_k_divergence(executor(), {.logprobs = student,
                                      .teacher_logprobs = teacher,
                                      .divergence = out,
                                      .grad = grad,
                                      .beta = beta});
  });
}

}  // namespace

void add_distillation_benchmarks() {
  for (const auto& [name, beta] : {std::pair("forward_kl", 0.0), {"reverse_kl", 1}, {"jsd", 0.3}}) {
    for (const bool differentiates : {false, true}) {
      const std::string whole = std::string(name) + (differentiates ? "_and_grad" : "");
      add(whole + "/128x50257", from_logits, beta, differentiates);
      add(whole + "/top_k/16384x32", from_top_k, beta, differentiates);
    }
  }
}
