// Every call that 0.2.0 added and that takes an executor. Nothing here is run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <lockstep/rl/custom_loss.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "calls.hpp"

template <class Form>
struct list_operands {
  typename Form::template tokens<std::int32_t, ax::choice> ids;
  typename Form::template tokens<float, ax::choice> values;
  typename Form::template whole<std::int32_t, ax::batch, ax::choice> kept;
  typename Form::template whole<ls::bf16, ax::vocab> bias;
};

template <class Exec, class Form>
void math_of_0_2(Exec& exec, ls::communicator& comm, operands<Form>& x, list_operands<Form>& lists,
                 ls::call_site site) {
  const auto product = [](const ls::matrix_product&) {};
  const ls::context_shard context = {.group = comm, .layout = ls::context_layout::zigzag};
  ls::document_offsets(exec, {.mask = x.ids, .cu_seqlens = x.offsets}, site);
  ls::position_ids(exec, {.mask = x.ids, .positions = x.ids_out, .documents = true});
  ls::response_mask(exec, {.tokens = x.ids,
                           .end_tokens = {2},
                           .mask = x.mask_out,
                           .generated = x.mask,
                           .attention_mask = x.mask});
  const ls::token_count count = ls::count_rollouts(
      exec, comm, {.mask = x.mask, .rollouts = x.row_ids, .rollout_tokens = x.row_ids}, site);
  ls::aggregate_loss(exec, {.losses = x.in,
                            .mask = x.mask,
                            .normalizer = count,
                            .context = context,
                            .rollout_tokens = x.row_ids});
  ls::importance_weights(
      exec,
      ls::presets::trl_1_21.importance_weights<typename Exec::space>(
          {.old_logprobs = x.in, .rollout_logprobs = x.in, .mask = x.mask, .weights = x.out}));
  ls::sample_tokens(exec, x.next,
                    {.row_ids = x.row_ids,
                     .tokens = x.row_ids,
                     .seed = std::uint64_t{1} << 63,
                     .kept = lists.kept,
                     .kept_counts = x.row_ids,
                     .prompt_tokens = x.ids,
                     .output_tokens = x.ids,
                     .output_mask = x.mask,
                     .repetition_penalty = 1.1});
  ls::token_logprobs(exec, x.logits, {.tokens = x.ids, .logprobs = x.out, .kept = lists.ids});

  ls::logprobs_at(exec, x.logits,
                  {.tokens = lists.ids, .logprobs = lists.values, .logsumexp = x.saved}, site);
  ls::logprobs_at_grad(exec, x.logits,
                       {.tokens = lists.ids,
                        .grad_logprobs = lists.values,
                        .saved_logsumexp = x.saved,
                        .grad = x.logits},
                       site);
  ls::linear_logprobs_at(
      exec, x.hidden,
      {.weight = x.table, .product = product, .tokens = lists.ids, .logprobs = lists.values}, site);
  ls::linear_logprobs_at_grad(exec, x.hidden,
                              {.weight = x.table,
                               .product = product,
                               .tokens = lists.ids,
                               .grad_logprobs = lists.values,
                               .saved_logsumexp = x.saved,
                               .grad_hidden = x.hidden,
                               .bias = lists.bias,
                               .grad_bias = lists.bias},
                              site);
  ls::full_divergence(exec, x.logits, {.teacher_logits = x.logits, .divergence = x.out}, site);
  ls::top_k_divergence(
      exec, {.logprobs = lists.values, .teacher_logprobs = lists.values, .grad = lists.values},
      site);
  ls::linear_divergence(exec, x.hidden,
                        {.weight = x.table,
                         .teacher_hidden = x.hidden,
                         .teacher_weight = x.table,
                         .product = product,
                         .divergence = x.out},
                        site);

  ls::logits_loss(exec, x.logits, {.tokens = x.ids, .logprobs = x.out, .grad = x.logits},
                  {.logprobs = x.out,
                   .old_logprobs = x.in,
                   .advantages = x.row,
                   .mask = x.mask,
                   .normalizer = count},
                  site);
  ls::logits_loss(exec, x.logits, {.tokens = x.ids, .logprobs = x.out, .grad = x.logits},
                  own_loss{},
                  {.input = x.out, .others = {x.in, x.row}, .mask = x.mask, .normalizer = 8}, site);
  ls::linear_loss(exec, x.hidden,
                  {.weight = x.table, .product = product, .tokens = x.ids, .logprobs = x.out},
                  {.logprobs = x.out,
                   .old_logprobs = x.in,
                   .advantages = x.row,
                   .mask = x.mask,
                   .normalizer = count},
                  site);
  ls::linear_loss(
      exec, x.hidden, {.weight = x.table, .product = product, .tokens = x.ids, .logprobs = x.out},
      own_loss{}, {.input = x.out, .others = {x.in, x.row}, .mask = x.mask, .normalizer = 8}, site);
}

template <class Exec>
void collectives_of_0_2(Exec& exec, ls::communicator& comm, ls::any_view a, ls::any_view b,
                        ls::call_site site) {
  const ls::coalesced_plan plan(comm, {a, b}, {.name = "layer"});
  ls::reduce_scatter_coalesced(exec, comm, {a, b}, {.out = {a, b}}, site);
  ls::reduce_scatter_coalesced(exec, comm, plan, {.out = {a, b}}, site);
  ls::pending all[] = {
      ls::broadcast_async(exec, comm, a),
      ls::all_gather_async(exec, comm, a, {.out = b, .counts = {1, 2}}, site),
      ls::reduce_scatter_async(exec, comm, a, {.out = b}, site),
      ls::broadcast_coalesced_async(exec, comm, {a, b}),
      ls::broadcast_coalesced_async(exec, comm, plan, {.root = 1}, site),
      ls::all_gather_coalesced_async(exec, comm, {a, b}, {.out = {a, b}}, site),
      ls::all_gather_coalesced_async(exec, comm, plan, {.out = {a, b}}, site),
      ls::reduce_scatter_coalesced_async(exec, comm, {a, b}, {.out = {a, b}}, site),
      ls::reduce_scatter_coalesced_async(exec, comm, plan, {.out = {a, b}}, site)};
  all[0].wait_on(exec);
  ls::clip_gradients(exec, comm, {.sharded = {a}, .max_norm = 1, .norm = b, .uncounted = {a}},
                     site);
}

template <class Exec>
void training_of_0_2(Exec& exec, ls::communicator& comm, ls::any_view values, ls::call_site site) {
  const ls::named_tensors tensors = {{"whole", values}, {"part", values, {8}, {4}}};
  const std::vector<ls::parameter_spec> specs = {{"wte", ls::dtype::bf16, {9, 4}}};
  ls::flat_parameters model(exec, specs, {.frozen = {"wte"}}, site);
  model = ls::flat_parameters(exec, tensors);
  is<ls::named_tensors>(model.gradients());
  is<std::size_t>(model.index_of("wte"));
  is<ls::any_view>(model.weight("wte"));
  is<ls::any_view>(model.gradient("wte", site));
  is<std::int64_t>(model.bucket_count());

  ls::gradient_reducer reducer(exec, comm, model, {.sum = ls::gradient_sum::by_rank}, site);
  const ls::micro_batch_range own = reducer.begin_step(8);
  is<std::int64_t>(own.size());
  for (const std::int64_t number : own) reducer.ready(number);
  reducer.ready("wte");
  reducer.end_micro_batch();
  reducer.end_step();
  is<ls::any_view>(reducer.gradient_shard());
  is<std::vector<ls::parameter_shard>>(reducer.shards());
  reducer.gather_weights();

  ls::adamw optimizer(
      exec, reducer,
      {.weight_decay_of = [](const ls::named_tensor&) { return 0.1; }, .max_norm = 1}, site);
  optimizer.step({.learning_rate = 1e-3}, site);
  is<ls::adamw_summary>(optimizer.summary());
  is<std::uint64_t>(ls::weight_digest(exec, optimizer.masters(), site));
  is<std::uint64_t>(ls::check_replicas(exec, comm, model.weights()));

  is<ls::checkpoint_info>(ls::save_checkpoint(exec, comm,
                                              {.directory = "run",
                                               .weights = model.weights(),
                                               .state = optimizer.state(),
                                               .step = 1,
                                               .metadata = {{"key", "value"}}},
                                              site));
  is<std::optional<ls::checkpoint_info>>(
      ls::load_checkpoint(exec, comm, {.directory = "run", .weights = {{"w", values}}}, site));
  ls::save_safetensors(exec, tensors, {.path = "model.safetensors"}, site);
  is<ls::load_safetensors_result>(ls::load_safetensors(exec, tensors, {.path = "run"}, site));
}

template <class Exec>
void workers_of_0_2(Exec& exec, ls::communicator& comm, const ls::named_tensors& weights,
                    std::span<const std::byte> message, ls::call_site site) {
  const ls::rollout_address address = {.job = "run", .host = "node0", .port = 29600};
  ls::worker_pool pool(exec, comm, weights, {.address = address}, site);
  is<ls::publish_result>(pool.publish({.version = 1}, site));
  is<bool>(pool.send(0, message));
  is<std::optional<ls::rollout_event>>(pool.receive());
  is<std::vector<ls::worker_status>>(pool.workers());
  is<bool>(pool.drop(0, "overdue"));

  ls::rollout_worker worker(exec, weights, {.address = address, .id = 0}, site);
  is<std::optional<ls::rollout_event>>(worker.receive({.timeout = 0}, site));
  is<bool>(worker.send(message, {.version = 1}));
  is<std::optional<std::int64_t>>(worker.version());
  is<bool>(worker.verify());
}

template <class Exec, class Form>
void every_call_of_0_2(Exec& exec, ls::communicator& comm, operands<Form>& x,
                       list_operands<Form>& lists) {
  math_of_0_2(exec, comm, x, lists, {});
  collectives_of_0_2(exec, comm, x.flat, x.flat, {});
  training_of_0_2(exec, comm, x.flat, {});
  workers_of_0_2(exec, comm, {}, {}, {});
}
