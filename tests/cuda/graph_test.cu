// The steady state neither waits nor allocates, and replays from a graph.
#include <deque>
#include <functional>

#include "cuda/device.cuh"
#include "cuda/runtime_calls.hpp"
#include "support/plain_product.hpp"
#include "support/reference.hpp"

using ls::dtype;

namespace {

struct trainer : gpu {
  static constexpr int64_t vocab = 9001;
  const shape tokens = {3, 5};
  on_device logits{dtype::bf16, {3, 5, vocab}};
  on_device table{dtype::f32, {vocab, 8}};
  on_device hidden{dtype::f32, {3, 5, 8}};
  on_device ids{dtype::i64, tokens};
  on_device mask{dtype::boolean, tokens};
  on_device logsumexp{dtype::f64, tokens};
  on_device old{dtype::f32, tokens};
  on_device values{dtype::f32, tokens};
  on_device advantages{dtype::f32, tokens};
  on_device returns{dtype::f32, tokens};
  on_device logprobs{dtype::f32, tokens};
  on_device entropy{dtype::f32, tokens};
  on_device grad{dtype::f32, tokens};
  on_device grad_entropy{dtype::f32, tokens};
  on_device grad_values{dtype::f32, tokens};
  ls::policy_stats policy{exec};
  ls::value_stats critic{exec};
  ls::loss_stats bonus{exec};

  void draw(int seed) {
    dice random(seed);
    logits.write(random.values(15 * vocab, -3, 3, dtype::bf16));
    hidden.write(random.values(15 * 8, -1, 1));
    ids.write(random.values(15, 0, 4, dtype::i32));
    mask.write(random.values(15, 0.5, 2, dtype::i32));
    old.write(random.values(15, -11, -9));
    values.write(random.values(15, -1, 1));
  }

  ls::token_count begin_step() {
    policy.reset();
    critic.reset();
    bonus.reset();
    ls::gae(exec, {old, values, mask, advantages, returns});
    ls::whiten(exec, ls::local, {advantages, mask, advantages});
    return ls::count_tokens(exec, ls::local, {.mask = mask});
  }

  void micro_batch(const ls::token_count& count) {
    ls::token_logprobs(exec, logits, {ids, mask, logprobs, entropy, logsumexp});
    ls::policy_loss(exec, {logprobs, old, advantages, mask, count, grad, policy});
    ls::value_loss(exec, {values, old, returns, mask, count, grad_values, critic});
    ls::aggregate_loss(exec, {entropy, mask, count, grad_entropy, bonus});
    ls::token_logprobs_grad(exec, logits,
                            {ids, mask, grad, grad_entropy, logsumexp, entropy, logits});
  }

  void whole_step() {
    micro_batch(begin_step());
    ls::embed_grad(exec, table.values, {ids, mask, hidden});
    ls::embed(exec, table.values, {ids, mask, hidden});
  }

  std::vector<numbers> results() {
    return {{ls::reduce_stats(exec, ls::local, policy).loss,
             ls::reduce_stats(exec, ls::local, critic).loss,
             ls::reduce_stats(exec, ls::local, bonus).loss},
            logits.read(),
            grad_values.read(),
            hidden.read()};
  }
};

std::vector<numbers> without_a_graph(int seed, bool whole) {
  trainer fresh;
  fresh.draw(seed);
  whole ? fresh.whole_step() : fresh.micro_batch(fresh.begin_step());
  return fresh.results();
}

}  // namespace

TEST_CASE_FIXTURE(
    trainer, "a micro-batch is at most 8 launches, and replays with each step's data and count") {
  draw(0);
  ls::token_count count = begin_step();
  const graph captured(stream, [&] { micro_batch(count); });
  CHECK(captured.nodes() <= 8);
  for (const int seed : {1, 2, 3}) {
    draw(seed);
    count = begin_step();
    captured.replay();
    const auto got = results();
    CHECK((got[0][0] != 0 && got == without_a_graph(seed, false)));
  }
}

TEST_CASE_FIXTURE(trainer, "each operation has the launches that the manual lists") {
  const auto launches = [&](const std::function<void()>& call) {
    call();
    return graph(stream, call).nodes();
  };
  draw(0);
  on_device next{dtype::f32, {3, 40}};
  on_device drawn{dtype::i64, {3}};
  on_device scores{dtype::f32, {3}, {1, 2, 3}};
  CHECK(launches([&] {
          ls::token_logprobs(exec, logits, {ids, mask, logprobs, entropy, logsumexp});
        }) == 1);
  CHECK(launches([&] { ls::policy_loss(exec, {logprobs, old, values, mask, 1, grad, policy}); }) ==
        1);
  CHECK(launches([&] {
          ls::token_logprobs_grad(exec, logits, {ids, mask, grad, {}, logsumexp, {}, logits});
        }) == 2);
  CHECK(launches([&] { ls::gae(exec, {old, values, mask, advantages, returns}); }) == 1);
  CHECK(launches([&] { ls::whiten(exec, ls::local, {advantages, mask, advantages}); }) == 4);
  CHECK(launches([&] { ls::soft_cap(exec, hidden, {.out = hidden, .cap = 1}); }) == 1);
  CHECK(launches([&] { ls::full_kl(exec, hidden, {.ref_logits = hidden, .kl = entropy}); }) == 2);
  CHECK(launches([&] { ls::embed(exec, table.values, {ids, mask, hidden}); }) == 1);
  CHECK(launches([&] {
          ls::group_advantages(exec, ls::local,
                               {.scores = scores, .group_size = 3, .advantages = scores});
        }) == 2);
  next.write(numbers(120));
  CHECK(launches([&] { ls::sample_tokens(exec, next, {.tokens = drawn, .greedy = true}); }) == 4);
  CHECK(launches([&] {
          ls::sample_tokens(exec, next, {.tokens = drawn, .logprobs = scores, .greedy = true});
        }) <= 4);
}

TEST_CASE_FIXTURE(trainer, "a whole step on one rank is captured, even with no warm-up") {
  const graph captured(stream, [&] { whole_step(); });
  // Neither new statistics nor a larger workspace may take what the graph uses.
  const ls::loss_stats later[] = {ls::loss_stats(exec), ls::loss_stats(exec)};
  exec.reserve(4 * exec.workspace_bytes());
  for (const int seed : {4, 5}) {
    draw(seed);
    captured.replay();
    CHECK(results() == without_a_graph(seed, true));
  }
  for (const auto& each : later) CHECK(ls::reduce_stats(exec, ls::local, each).tokens == 0);
}

TEST_CASE_FIXTURE(trainer, "after a warm-up or reserve, nothing is allocated or waited for") {
  draw(6);
  const int cold = costly_runtime_calls();
  whole_step();
  CHECK(costly_runtime_calls() > cold);
  trainer reserved;
  reserved.draw(6);
  reserved.exec.reserve(exec.workspace_bytes());
  const int warm = costly_runtime_calls();
  for (int step = 0; step < 40; ++step) begin_step();
  whole_step();
  reserved.whole_step();
  CHECK(costly_runtime_calls() == warm);
  CUDA_OK(cudaDeviceSynchronize());
}

TEST_CASE_FIXTURE(trainer, "a call that must wait is refused in a capture, which survives") {
  const graph captured(stream, [&] {
    const ls::token_count count = begin_step();
    CHECK_REFUSED(ls::argument_error, count.tokens(), "being captured", "outside the capture");
    CHECK_REFUSED(ls::argument_error, exec.synchronize(), "being captured");
    CHECK_REFUSED(ls::argument_error, ls::cuda_executor(stream), "before the capture begins");
  });
  CHECK(captured.nodes() > 0);
}

TEST_CASE_FIXTURE(
    gpu, "1000 tensors of mixed sizes, types and strides are packed in at most 4 launches") {
  dice random(7);
  std::deque<stored> tensors;
  std::deque<stored> copies;
  std::vector<ls::any_view> from;
  std::vector<ls::any_view> to;
  for (int i = 0; i < 1000; ++i) {
    const dtype type = i % 5 == 0 ? random.index_type() : random.real_type();
    const shape extents = {random.between(0, 3), random.between(1, i % 50 == 0 ? 9000 : 40)};
    from.push_back(tensors
                       .emplace_back(type, extents,
                                     random.values(extents[0] * extents[1], 0, 99, type), &random)
                       .any());
    to.push_back(copies.emplace_back(type, extents, numbers{}, &random).any());
  }
  const auto layout = ls::make_layout(from);
  const on_device buffer(dtype::u8, {layout.bytes()});
  const graph packing(stream, [&] { ls::pack(exec, from, {layout, buffer.values}); });
  const graph unpacking(stream, [&] { ls::unpack(exec, to, {layout, buffer.values}); });
  CHECK((packing.nodes() <= 4 && unpacking.nodes() <= 4));
  packing.replay();
  unpacking.replay();
  exec.synchronize();
  for (std::size_t i = 0; i < tensors.size(); ++i) REQUIRE(copies[i].read() == tensors[i].read());
}

TEST_CASE_FIXTURE(trainer, "sampling, groups and a bounded linear layer replay from a graph") {
  on_device next{dtype::f32, {3, 40}};
  on_device row_ids{dtype::i64, {3}, {0, 1, 2}};
  on_device steps{dtype::i32, {3}};
  on_device drawn{dtype::i64, {3}};
  on_device scores{dtype::f32, {3}};
  on_device kept{dtype::i32, {3, 40}};
  on_device weight{dtype::f32, {5, 8}, dice(0).values(40, -1, 1)};
  const auto step = [&] {
    ls::linear_logprobs(exec, hidden,
                        {.weight = weight.values,
                         .product = plain_product,
                         .tokens = ids,
                         .mask = mask,
                         .logprobs = logprobs,
                         .workspace_bytes = 8000,
                         .most_live_tokens = 15});
    ls::sample_tokens(exec, next,
                      {.row_ids = row_ids,
                       .tokens = drawn,
                       .logprobs = scores,
                       .steps = steps,
                       .top_p = 0.9,
                       .kept = kept,
                       .output_tokens = ids,
                       .frequency_penalty = 0.5});
    ls::group_advantages(exec, ls::local,
                         {.scores = scores, .group_size = 3, .advantages = scores});
  };
  const graph captured(stream, step);
  next.write(dice(1).values(120, -1, 1));
  std::vector<numbers> tokens_by_step;
  for (const int seed : {1, 2}) {
    draw(seed);
    steps.write(numbers(3, seed));
    captured.replay();
    const std::vector<numbers> replayed = {logprobs.read(), drawn.read(), scores.read()};
    step();
    CHECK(replayed == std::vector{logprobs.read(), drawn.read(), scores.read()});
    tokens_by_step.push_back(drawn.read());
  }
  CHECK(tokens_by_step[0] != tokens_by_step[1]);
  CHECK_NOTHROW(exec.synchronize());
}

TEST_CASE_FIXTURE(trainer, "distillation from hidden states replays in a graph") {
  on_device weight{dtype::f32, {5, 8}, dice(0).values(40, -1, 1)};
  on_device teacher_weight{dtype::f32, {5, 8}, dice(1).values(40, -1, 1)};
  on_device grad_weight{dtype::f32, {5, 8}};
  const auto step = [&] {
    ls::linear_divergence(exec, hidden,
                          {.weight = weight.values,
                           .teacher_hidden = hidden,
                           .teacher_weight = teacher_weight.values,
                           .product = plain_product,
                           .mask = mask,
                           .divergence = entropy,
                           .grad_weight = grad_weight.values,
                           .beta = 0.5,
                           .workspace_bytes = 8000,
                           .most_live_tokens = 15});
  };
  const graph captured(stream, step);
  draw(1);
  hidden.write(dice(2).values(120, -1, 1));
  captured.replay();
  const std::vector<numbers> replayed = {entropy.read(), grad_weight.read()};
  CHECK(reference::sum(replayed[0]) > 0);
  step();
  CHECK(replayed == std::vector{entropy.read(), grad_weight.read()});
}

TEST_CASE_FIXTURE(trainer, "a loss in one call replays in a graph, from logits or hidden states") {
  on_device weight{dtype::f32, {5, 8}, dice(0).values(40, -1, 1)};
  on_device grad_weight{dtype::f32, {5, 8}};
  const ls::policy_loss_args<ls::device> loss{logprobs, logprobs, values, mask, 15};
  const auto step = [&] {
    ls::logits_loss(exec, logits, {ids, logprobs, {}, logits}, loss);
    ls::linear_loss(exec, hidden,
                    {.weight = weight.values,
                     .product = plain_product,
                     .tokens = ids,
                     .logprobs = logprobs,
                     .grad_weight = grad_weight.values,
                     .most_live_tokens = 15},
                    loss);
  };
  draw(0);
  step();
  const graph captured(stream, step);
  draw(1);
  captured.replay();
  const std::vector<numbers> replayed = {logits.read(), grad_weight.read()};
  CHECK(replayed[1] != numbers(40));
  draw(1);
  step();
  CHECK(replayed == std::vector{logits.read(), grad_weight.read()});
}
