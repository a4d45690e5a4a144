#include <lockstep/comm/run_threads.hpp>
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/kl_controller.hpp>
#include <lockstep/rl/kl_rewards.hpp>
#include <lockstep/rl/whiten.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

using ls::detail::to_size;

namespace {

ls::kl_estimator estimator_of(const vector_case& c) {
  using kind = ls::kl_estimator;
  const std::map<std::string, kind> kinds = {
      {"k1", kind::k1}, {"abs", kind::abs}, {"k2", kind::k2}, {"k3", kind::k3}};
  return kinds.at(c.params.at("estimator"));
}

ls::kl_rewards_args<test_space> reward_args(vector_case& c, const stored& rewards) {
  ls::kl_rewards_args<test_space> args{.logprobs = c.in("logprobs").any(),
                                       .ref_logprobs = c.in("ref_logprobs").any(),
                                       .mask = c.in("mask").any(),
                                       .rewards = rewards.any(),
                                       .beta = c.number("beta"),
                                       .estimator = estimator_of(c),
                                       .score_clip = c.option("score_clip")};
  if (c.has("scores")) args.scores = c.in("scores").any();
  if (c.has("token_scores")) args.token_scores = c.in("token_scores").any();
  return args;
}

ls::whiten_args<test_space> whiten_args(vector_case& c, const std::string& input,
                                        const stored& out) {
  return {.values = c.in(input).any(),
          .mask = c.mask_or_ones(input).any(),
          .out = out.any(),
          .eps = c.option("eps").value_or(0),
          .variance_floor = c.option("variance_floor").value_or(0),
          .unbiased = c.is("unbiased", "true"),
          .keep_mean = c.is("shift_mean", "false"),
          .per_row = c.is("scope", "row")};
}

void expect_moments(vector_case& c, const ls::moments& got) {
  if (c.outputs.contains("count")) c.expect("count", {static_cast<double>(got.count)}, 0);
  if (c.outputs.contains("mean")) c.expect("mean", {got.mean});
  if (c.outputs.contains("variance"))
    c.expect("variance", {c.is("unbiased", "true") ? got.unbiased_variance : got.variance});
}

void check_gae(vector_case& c, ls::hole_rule holes) {
  const auto mask = c.mask_or_ones("rewards").any();
  const auto& advantages = c.like("rewards");
  const auto& returns = c.like("rewards");
  ls::gae(c.exec, {c.in("rewards").any(), c.in("values").any(), mask, advantages.any(),
                   returns.any(), c.number("gamma"), c.number("lambda"), holes});
  c.expect_live("advantages", advantages.read());
  c.expect_live("returns", returns.read());
  if (!c.outputs.contains("whitened_advantages")) return;
  ls::whiten(c.exec, ls::local, {advantages.any(), mask, advantages.any()});
  c.expect_live("whitened_advantages", advantages.read());
}

}  // namespace

TEST_CASE("KL estimators") {
  for_each_case({"kl_verl", "kl_openrlhf", "kl_liger"}, [](vector_case& c) {
    const auto& kl = c.like("logprobs");
    const auto& grad = c.like("logprobs");
    ls::token_kl(c.exec,
                 {c.in("logprobs").any(), c.in("ref_logprobs").any(), ls::no_mask, kl.any(),
                  grad.any(), estimator_of(c), c.option("log_ratio_clamp"), c.option("clamp")});
    c.expect("kl", kl.read());
    c.expect("grad", grad.read());
  });
}

TEST_CASE("the KL controller") {
  for_each_case({"kl_controller_trlx"}, [](vector_case& c) {
    ls::adaptive_kl_controller controller(
        {c.number("beta"), c.number("target"), c.number("horizon")});
    c.expect("beta",
             reference::each(c.inputs["kl"].data.size(),
                             [&](std::size_t i) {
                               return controller.update(c.inputs["kl"].data[i],
                                                        c.inputs["steps"].integers[i]);
                             }),
             1e-9);
  });
}

TEST_CASE("rewards") {
  for_each_case({"rewards_openrlhf", "rewards_verl"}, [](vector_case& c) {
    const auto& rewards = c.like("logprobs");
    ls::reward_stats stats(c.exec);
    auto args = reward_args(c, rewards);
    args.stats = stats;
    ls::kl_rewards(c.exec, args);
    c.expect_live("rewards", rewards.read());
    if (!c.option("target")) return;
    const auto summary = ls::reduce_stats(c.exec, ls::local, stats);
    ls::adaptive_kl_controller controller(
        {c.number("beta"), c.number("target"), c.number("horizon")});
    c.expect("mean_kl", {summary.kl_per_row_token});
    c.expect("next_beta",
             {controller.update(summary.kl_per_row_token, c.inputs["mask"].extents[0])}, 1e-7);
  });
}

TEST_CASE("DeepSpeed-Chat's rewards, which keep the KL term of padding") {
  for_each_case({"rewards_deepspeed"}, [](vector_case& c) {
    const auto& rewards = c.like("logprobs");
    auto args = reward_args(c, rewards);
    args.beta = 0;
    args.placement = ls::score_placement::after_last_token;
    ls::kl_rewards(c.exec, args);
    ls::kl_rewards(c.exec, {.logprobs = args.logprobs,
                            .ref_logprobs = args.ref_logprobs,
                            .token_scores = rewards.any(),
                            .mask = ls::no_mask,
                            .rewards = rewards.any(),
                            .beta = c.number("beta"),
                            .estimator = args.estimator});
    c.expect("rewards", rewards.read());
  });
}

TEST_CASE("TRL's rollout, whose values run one past the mask") {
  for_each_case({"rollout_trl"}, [](vector_case& c) {
    const vector_tensor& mask = c.inputs["mask"];
    const auto longer =
        c.make(mask.extents,
               reference::each(mask.data.size(),
                               [&](std::size_t i) {
                                 return i % to_size(mask.extents[1]) == 0 ? 1 : mask.data[i - 1];
                               }))
            .any();
    const auto& rewards = c.like("mask");
    const auto& returns = c.like("mask");
    auto args = reward_args(c, rewards);
    args.placement = ls::score_placement::after_last_token;
    ls::kl_rewards(c.exec, args);
    if (c.is("whiten_rewards", "true")) {
      ls::whiten(
          c.exec, ls::local,
          {.values = rewards.any(), .mask = longer, .out = rewards.any(), .keep_mean = true});
    }
    c.expect("rewards", rewards.read());
    ls::gae(c.exec, {rewards.any(), c.in("values").any(), longer, rewards.any(), returns.any(),
                     c.number("gamma"), c.number("lambda")});
    ls::whiten(c.exec, ls::local, {rewards.any(), args.mask, rewards.any()});
    c.expect("returns", returns.read());
    c.expect_live("whitened_advantages", rewards.read());
  });
}

TEST_CASE("GAE") {
  for_each_case({"gae_verl", "gae_trlx"},
                [](vector_case& c) { check_gae(c, ls::hole_rule::skip); });
  for_each_case({"gae_openrlhf"}, [](vector_case& c) { check_gae(c, ls::hole_rule::zero); });
}

TEST_CASE("GAE over episodes, as packed rows with a bootstrap value each") {
  for_each_case({"gae_torchrl"}, [](vector_case& c) {
    const numbers& done = c.inputs["done"].data;
    numbers offsets = {0};
    numbers bootstrap;
    for (std::size_t i = 0; i < done.size(); ++i) {
      if (done[i] == 0 && (i + 1) % to_size(c.inputs["done"].extents[1]) != 0) continue;
      offsets.push_back(static_cast<double>(i + 1));
      bootstrap.push_back(c.inputs["terminated"].data[i] != 0 ? 0
                                                              : c.inputs["next_values"].data[i]);
    }
    const auto cu_seqlens = flat_of<int>(offsets);
    const auto& rewards = c.make({std::ssize(done)}, c.inputs["rewards"].data);
    const auto& values = c.make({std::ssize(done)}, c.inputs["values"].data);
    const auto first = ls::packed(rewards.any(), cu_seqlens);
    const auto second = ls::packed(values.any(), cu_seqlens);
    ls::gae(c.exec, {.rewards = first,
                     .values = second,
                     .mask = ls::no_mask,
                     .advantages = first,
                     .returns = second,
                     .gamma = c.number("gamma"),
                     .lambda = c.number("lambda"),
                     .bootstrap = c.make({std::ssize(bootstrap)}, bootstrap).any()});
    c.expect("advantages", rewards.read());
    c.expect("returns", values.read());
  });
}

TEST_CASE("whitening") {
  for_each_case({"whiten_trl", "whiten_trlx", "whiten_openrlhf"}, [](vector_case& c) {
    const auto& out = c.like("values");
    const auto args = whiten_args(c, "values", out);
    ls::whiten(c.exec, ls::local, args);
    c.expect_live("out", out.read());
    expect_moments(c, ls::masked_moments(c.exec, ls::local, {args.values, args.mask}));
  });
}

TEST_CASE("whitening over uneven ranks") {
  for_each_case({"whiten_distributed_trlx"}, [](vector_case& c) {
    const auto ranks = static_cast<int>(c.number("world_size"));
    std::vector<const stored*> outs;
    std::vector<ls::whiten_args<test_space>> args;
    for (int rank = 0; rank < ranks; ++rank) {
      outs.push_back(&c.like(of_rank("values", rank)));
      args.push_back(whiten_args(c, of_rank("values", rank), *outs.back()));
    }
    std::vector<ls::moments> moments(outs.size());
    ls::run_threads(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const auto& mine = args[to_size(comm.rank())];
      ls::whiten(exec, comm, mine);
      moments[to_size(comm.rank())] = ls::masked_moments(exec, comm, {mine.values, mine.mask});
    });
    for (int rank = 0; rank < ranks; ++rank) {
      c.expect(of_rank("out", rank), outs[to_size(rank)]->read());
      expect_moments(c, moments[to_size(rank)]);
    }
  });
}
