// The training loop. Every rank runs it, and makes the same calls that take `comm`.
//
// The weights have the same bits on any number of ranks because no result depends on which rank
// computes it. A step's groups are fixed by their numbers, a group is one micro-batch, and the
// reducer adds the micro-batches' gradients in their order.
#pragma once

#include <ATen/ops/empty_like.h>

#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <lockstep/train/adamw.hpp>
#include <lockstep/train/checkpoint.hpp>
#include <optional>
#include <span>

#include "options.hpp"
#include "output_folder.hpp"
#include "rollouts.hpp"
#include "terminal.hpp"
#include "workers.hpp"

namespace grpo {

namespace ax = ls::axis;

/// `Exec` is lockstep's executor for the CPU or for a GPU.
template <class Exec>
class trainer {
 public:
  trainer(Exec& exec, at::Device device, ls::communicator& comm, const options& chosen,
          const pretrained& start, const task& data)
      : exec_(exec),
        comm_(comm),
        chosen_(chosen),
        start_(start),
        data_(data),
        parameters_(exec, parameters_of(start)),
        reducer_(exec, comm, parameters_),
        optimizer_(exec, reducer_, {.weight_decay = 0, .max_norm = 1}),
        model_(start, parameters_, device) {
    model_.train_with(parameters_, reducer_);
  }

  void run(const std::string& job) {
    terminal screen(comm_, chosen_, start_, data_);
    const output_folder out(comm_, chosen_, start_);

    // Load the pretrained weights, and over them the latest checkpoint, if there is one.
    ls::load_safetensors(exec_, parameters_.weights(),
                         {.path = start_.folder.string(),
                          .prefix = "transformer.",
                          .ignore = {".attn.bias", ".attn.masked_bias", "lm_head.weight"},
                          .convert = true});
    ls::file_metadata settings =
        out.settings(ls::check_replicas(exec_, comm_, parameters_.weights()));
    const std::optional<ls::checkpoint_info> found = ls::load_checkpoint(
        exec_, comm_,
        {.directory = out.path(), .weights = parameters_.weights(), .state = optimizer_.state()});
    if (found) out.require_same_run(*found, settings);
    out.copy_configuration();
    screen.begin(found, model_.device().is_cuda());

    std::optional<dispatcher> workers;
    if (chosen_.rollout_workers > 0)
      workers.emplace(exec_, comm_, parameters_.weights(), chosen_.rollout_workers, job);

    for (std::int64_t step = found ? found->step + 1 : 1; step <= chosen_.steps; ++step) {
      const auto scope = comm_.scope("step", step);  // Errors will name the step.
      step_groups groups = roll_out(step, workers);
      const ls::policy_summary policy = learn(groups);
      screen.stepped(step, groups, policy, optimizer_.summary());
      if (step % chosen_.save_every != 0 && step != chosen_.steps) continue;
      ls::save_checkpoint(exec_, comm_,
                          {.directory = out.path(),
                           .weights = parameters_.weights(),
                           .state = optimizer_.state(),
                           .step = step,
                           .metadata = settings,
                           .keep = 1,
                           .link_weights = true});
      screen.saved(step);
    }
    screen.end();
    if (workers) workers->report();
  }

 private:
  /// Gives every rank all of a step's groups. The ranks make those that no worker has made.
  step_groups roll_out(std::int64_t step, std::optional<dispatcher>& workers) {
    step_groups groups;
    for (std::int64_t number = (step - 1) * groups_per_step; group& next : groups)
      next.number = number++;
    if (workers) {
      workers->roll_out(/*version=*/step - 1, groups);
      for (group& next : groups) share(next, 0);
    }
    const auto owner = [&](const group& one) {
      return one.number % groups_per_step % comm_.size();
    };
    const sampler<Exec> local{exec_, model_, start_, data_, chosen_.seed};
    for (group& next : groups)
      if (!next.is_done && owner(next) == comm_.rank()) local.roll_out(next);
    for (group& next : groups) share(next, owner(next));
    return groups;
  }

  void share(group& one, std::int64_t root) {
    const std::span bytes(reinterpret_cast<std::uint8_t*>(&one), sizeof one);
    ls::broadcast(host_, comm_, ls::as_view<ax::flat>(bytes), {.root = root});
  }

  /// One step of the optimizer.
  ls::policy_summary learn(step_groups& groups) {
    ls::policy_stats stats(exec_);
    // This rank gets its share of the micro-batches, which may be none.
    for (const std::int64_t i : reducer_.begin_step(groups_per_step)) {
      add_gradient(groups[static_cast<std::size_t>(i)], stats);
      reducer_.end_micro_batch();
    }
    reducer_.end_step();
    // Each rank updates its own shard of the weights, and gathers the others'.
    optimizer_.step({.learning_rate = chosen_.learning_rate});
    return ls::reduce_stats(exec_, comm_, stats);
  }

  /// The forward and backward pass of one group. libtorch has the model, and lockstep the loss.
  void add_gradient(group& rollouts, ls::policy_stats& stats) {
    const at::Tensor tokens = by_token(rollouts.tokens).to(model_.device());
    const at::Tensor old_logprobs = by_token(rollouts.logprobs).to(model_.device());
    const at::Tensor rewards = at::from_blob(rollouts.rewards, group_size).to(model_.device());
    const at::Tensor mask = at::empty_like(tokens);
    const at::Tensor advantages = at::empty_like(rewards);
    const at::Tensor logprobs = at::empty_like(old_logprobs);
    const auto view = [](const at::Tensor& tensor) { return ls::as_any_view(tensor); };

    // 1. A response ends at its end token, and its advantage is its reward against its group's.
    ls::response_mask(
        exec_, {.tokens = view(tokens), .end_tokens = {start_.end_token}, .mask = view(mask)});
    ls::group_advantages(
        exec_, ls::local,
        {.scores = view(rewards), .group_size = group_size, .advantages = view(advantages)});

    // 2. The logits that predict the responses' tokens.
    const at::Tensor prompt = repeated(data_.prompt_of(rollouts.number), model_);
    kv_cache empty;
    const at::Tensor output =
        model_.logits(at::cat({prompt, tokens.slice(1, 0, -1)}, 1), response_length, empty);
    const at::Tensor logits = output.detach();

    // 3. The loss, whose gradient overwrites the logits. The divisor is the whole step's, so the
    // groups' gradients add up to the step's with no further scaling.
    ls::logits_loss(exec_, view(logits),
                    {.tokens = view(tokens),
                     .logprobs = view(logprobs),
                     .grad = view(logits),
                     .temperature = temperature},
                    {.logprobs = view(logprobs),
                     .old_logprobs = view(old_logprobs),
                     .advantages = view(advantages),
                     .mask = view(mask),
                     .normalizer = groups_per_step * group_size * response_length,
                     .stats = stats});

    // 4. Autograd takes it from there.
    output.backward(logits);
  }

  Exec& exec_;
  ls::cpu_executor host_{{.threads = 1}};
  ls::communicator& comm_;
  const options& chosen_;
  const pretrained& start_;
  const task& data_;
  ls::flat_parameters parameters_;
  ls::gradient_reducer reducer_;
  ls::adamw optimizer_;
  gpt2 model_;
};

}  // namespace grpo
