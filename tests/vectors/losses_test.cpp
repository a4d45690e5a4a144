#include <lockstep/comm/run_threads.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/importance_weights.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/value_loss.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

using ls::aggregation;
using ls::detail::to_size;

namespace {

aggregation aggregation_of(const vector_case& c) {
  if (c.is("aggregation", "seq-mean-token-mean")) return aggregation::seq_mean_token_mean;
  return c.is("aggregation", "seq-mean-token-sum") ? aggregation::seq_mean_token_sum
                                                   : aggregation::token_mean;
}

/// Sets the normalizer and the aggregation. At the vectors' commit, which is older than 0.9.1,
/// verl's "norm" mode divides by the width alone. Its given counts are of all `dp_size` ranks,
/// whose losses it then averages.
template <class Args>
Args aggregated(vector_case& c, Args args) {
  args.aggregation = aggregation_of(c);
  const auto given = c.option(args.aggregation == aggregation::token_mean ? "batch_num_tokens"
                                                                          : "global_batch_size");
  if (c.is("aggregation", "seq-mean-token-sum-norm")) {
    args.normalizer = double{c.option("loss_scale_factor").value_or(c.inputs["mask"].extents[1])};
  } else if (given) {
    args.normalizer = *given / c.number("dp_size");
  } else {
    args.normalizer = ls::count_tokens(c.exec, ls::local, {.mask = c.in("mask").any()});
  }
  return args;
}

void expect_gradient(vector_case& c, const std::string& output, const stored& grad) {
  c.name.starts_with("tie_") ? c.pass_over(output) : c.expect(output, grad.read());
}

void expect_if_given(vector_case& c, const std::string& output, double actual) {
  if (c.outputs.contains(output)) c.expect(output, {actual});
}

ls::any_view openrlhf_corrections(vector_case& c) {
  const auto& weights = c.like("mask");
  ls::importance_weights(
      c.exec,
      {.old_logprobs = c.in("old_logprobs").any(),
       .rollout_logprobs = c.in("rollout_logprobs").any(),
       .mask = c.in("mask").any(),
       .weights = weights.any(),
       .low = c.number("weight_min"),
       .high = c.number("weight_max"),
       .outside = c.is("correction", "tis") ? ls::outside_rule::truncate : ls::outside_rule::zero,
       .judged_by = c.is("correction", "seq-mask-tis") ? ls::weight_level::sequence_mean
                                                       : ls::weight_level::token});
  return weights.any();
}

ls::policy_summary run_policy(vector_case& c, const std::string& grad_name) {
  const auto& grad = c.like("mask");
  ls::policy_stats stats(c.exec);
  ls::policy_loss_args<test_space> args{c.in("logprobs").any(),
                                        c.in("old_logprobs").any(),
                                        c.in("advantages").any(),
                                        c.in("mask").any(),
                                        0,
                                        grad.any(),
                                        stats,
                                        c.number("clip_low"),
                                        c.number("clip_high"),
                                        c.option("dual_clip"),
                                        c.option("log_ratio_clamp"),
                                        static_cast<ls::ratio_level>(c.is("ratio", "sequence"))};
  if (c.has("weights")) args.weights = c.in("weights").any();
  if (c.has("rollout_logprobs")) args.weights = openrlhf_corrections(c);
  ls::policy_loss(c.exec, aggregated(c, args));
  expect_gradient(c, grad_name, grad);
  return ls::reduce_stats(c.exec, ls::local, stats);
}

ls::value_summary run_critic(vector_case& c, const std::string& grad_name,
                             const std::string& clip) {
  const auto& grad = c.like("mask");
  ls::value_stats stats(c.exec);
  ls::value_loss(c.exec, aggregated(c, ls::value_loss_args<test_space>{
                                           .values = c.in("values").any(),
                                           .old_values = c.in("old_values").any(),
                                           .returns = c.in("returns").any(),
                                           .mask = c.in("mask").any(),
                                           .normalizer = 0,
                                           .grad = grad.any(),
                                           .stats = stats,
                                           .clip = c.option(clip),
                                           .grad_scale = c.option("value_weight").value_or(1)}));
  expect_gradient(c, grad_name, grad);
  return ls::reduce_stats(c.exec, ls::local, stats);
}

void expect_spread(vector_case& c, const std::string& name, const ls::value_spread& got) {
  c.expect(name + "/mean", {got.mean});
  c.expect(name + "/std", {got.std});
  c.expect(name + "/min", {got.min});
  c.expect(name + "/max", {got.max});
}

}  // namespace

TEST_CASE("policy losses") {
  for_each_case({"policy_loss_verl", "policy_loss_openrlhf"}, [](vector_case& c) {
    const auto got = run_policy(c, "grad");
    c.expect("loss", {got.loss});
    c.expect("clip_fraction", {got.clip_fraction});
    c.expect("approx_kl_k1", {got.approx_kl_k1});
    expect_if_given(c, "dual_clip_fraction", got.dual_clip_fraction);
  });
}

TEST_CASE("value losses") {
  for_each_case({"value_loss_verl", "value_loss_openrlhf"}, [](vector_case& c) {
    const auto got = run_critic(c, "grad", "clip");
    c.expect("loss", {got.loss});
    expect_if_given(c, "clip_fraction", got.clip_fraction);
  });
}

TEST_CASE("trlx's loss and statistics") {
  for_each_case({"ppo_loss_trlx"}, [](vector_case& c) {
    const auto policy = run_policy(c, "grad_logprobs");
    const auto critic = run_critic(c, "grad_values", "value_clip");
    const double live_share =
        static_cast<double>(policy.tokens) / static_cast<double>(c.inputs["mask"].data.size());
    c.expect("loss", {policy.loss + c.number("value_weight") * critic.loss});
    c.expect("losses/policy_loss", {policy.loss});
    c.expect("losses/value_loss", {critic.loss});
    c.expect("policy/approx_kl",
             {policy.approx_kl_k3 * live_share});  // trlx divides by the padding too.
    c.expect("policy/clipfrac", {policy.clip_fraction});
    c.expect("ratio", {policy.ratio_mean});
    c.expect("padding_percentage", {1 - live_share});
    c.expect("values/clipfrac", {critic.clip_fraction});
    c.expect("values/values_error", {critic.mean_squared_error});
    c.pass_over("values/values_mape_error");  // lockstep does not log it.
    expect_spread(c, "values", critic.values);
    expect_spread(c, "returns", critic.returns);
    ls::value_stats old(c.exec);
    ls::value_loss(c.exec, {.values = c.in("old_values").any(),
                            .returns = c.in("returns").any(),
                            .mask = c.in("mask").any(),
                            .normalizer = 1,
                            .stats = old,
                            .clip = std::nullopt});
    expect_spread(c, "old_values", ls::reduce_stats(c.exec, ls::local, old).values);
  });
}

TEST_CASE("aggregation modes") {
  for_each_case({"aggregate_verl"}, [](vector_case& c) {
    const auto& grad = c.like("mask");
    ls::loss_stats stats(c.exec);
    ls::aggregate_loss(
        c.exec, aggregated(c, ls::aggregate_loss_args<test_space>{
                                  c.in("losses").any(), c.in("mask").any(), 0, grad.any(), stats}));
    c.expect("loss", {ls::reduce_stats(c.exec, ls::local, stats).loss});
    c.expect("grad", grad.read());
  });
}

TEST_CASE("aggregation over ranks and micro-batches that a framework averages") {
  for_each_case({"aggregate_distributed_openrlhf"}, [](vector_case& c) {
    const auto ranks = static_cast<int>(c.number("world_size"));
    const double scale = ranks * c.number("micro_batches");
    struct results {
      numbers shares, grad;
      double whole;
    };
    std::vector<results> by_rank(to_size(ranks));
    ls::run_threads(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const auto input = [&](const char* name) { return c.inputs.at(of_rank(name, comm.rank())); };
      const shape extents = input("mask").extents;
      auto losses = filled(per_token<>(extents[0], extents[1]), input("losses").data);
      const auto mask = filled(per_token<bool>(losses.extents()), input("mask").data);
      const auto count = ls::count_tokens(exec, comm, {.mask = mask});
      results& mine = by_rank[to_size(comm.rank())];
      ls::loss_stats step(exec);
      int64_t end = 0;
      for (const int64_t rows : input("micro_batch_rows").integers) {
        end += rows;
        const auto part = losses.slice(ax::batch{}, end - rows, end);
        ls::loss_stats own(exec);
        ls::aggregate_loss(exec, {part, mask.slice(ax::batch{}, end - rows, end), count, part, own,
                                  aggregation_of(c), scale});
        mine.shares.push_back(scale * ls::reduce_stats(exec, ls::local, own).loss);
        step.merge(own);
      }
      mine.grad = values_of(losses);
      mine.whole = ls::reduce_stats(exec, comm, step).loss;
    });
    for (int rank = 0; rank < ranks; ++rank) {
      c.expect(of_rank("loss", rank), by_rank[to_size(rank)].shares);
      c.expect(of_rank("grad", rank), by_rank[to_size(rank)].grad);
      c.expect("whole_batch_loss", {by_rank[to_size(rank)].whole});
    }
  });
}
