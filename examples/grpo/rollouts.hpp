// Generating and scoring the responses to one prompt.
#pragma once

#include <ATen/ops/empty.h>

#include <array>
#include <cstdint>
#include <lockstep/interop/torch.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <span>
#include <vector>

#include "gpt2.hpp"
#include "task.hpp"

namespace grpo {

/// The rollouts of one prompt. It is plain data, which travels between processes as bytes.
struct group {
  std::int64_t number = 0;  ///< Counted through the whole run.
  bool is_done = false;
  token tokens[group_size][response_length] = {};
  float logprobs[group_size][response_length] = {};
  float rewards[group_size] = {};
};

using step_groups = std::array<group, groups_per_step>;

/// A tensor over one of a group's arrays.
template <class T>
at::Tensor by_token(T (&rows)[group_size][response_length]) {
  return at::from_blob(rows, {group_size, response_length}, at::dtype<T>());
}

/// The prompt once for each response, on the model's device.
inline at::Tensor repeated(std::vector<token> prompt, const gpt2& model) {
  return at::from_blob(prompt.data(), {1, std::ssize(prompt)}, at::kLong)
      .repeat({group_size, 1})
      .to(model.device());
}

/// Fills groups from a model's weights as they are then.
///
/// A group depends only on the weights, the seed and its number, so any process can make it. For
/// that it is a batch of its own, since a matrix product's bits depend on its number of rows. And
/// `sample_tokens` keeps no random state: it draws by the seed, the row's id and the position.
template <class Exec>
struct sampler {
  Exec& exec;
  const gpt2& model;
  const pretrained& tokenizer;
  const task& data;
  std::uint64_t seed;

  void roll_out(group& made) const {
    const at::NoGradGuard no_grad;
    at::Tensor input = repeated(data.prompt_of(made.number), model);
    const at::Tensor row_ids =
        at::arange(group_size, input.options()).add(made.number * group_size);
    const at::Tensor tokens = at::empty({response_length, group_size}, input.options());
    const at::Tensor logprobs = at::empty(tokens.sizes(), input.options().dtype(at::kFloat));
    kv_cache cache;
    for (std::int64_t position = 0; position < response_length; ++position) {
      const at::Tensor logits = model.logits(input, 1, cache).squeeze(1);
      const at::Tensor next = tokens[position];
      const at::Tensor next_logprobs = logprobs[position];
      ls::sample_tokens(exec, ls::as_any_view(logits),
                        {.row_ids = ls::as_any_view(row_ids),
                         .tokens = ls::as_any_view(next),
                         .logprobs = ls::as_any_view(next_logprobs),
                         .seed = seed,
                         .step = position,
                         .temperature = temperature});
      input = next.unsqueeze(1);
    }
    exec.synchronize();
    by_token(made.tokens).copy_(tokens.t());
    by_token(made.logprobs).copy_(logprobs.t());
    for (std::int64_t row = 0; row < group_size; ++row)
      made.rewards[row] = reward(tokenizer.decode(made.tokens[row]));
    made.is_done = true;
  }
};

}  // namespace grpo
