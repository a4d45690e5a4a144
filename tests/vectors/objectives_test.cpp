// The losses beyond PPO's. Each trainer's preset supplies its conventions.
#include <lockstep/lockstep.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

using ls::aggregation;
using ls::policy_objective;
namespace presets = ls::presets;

namespace {

using policy_args = ls::policy_loss_args<test_space>;

policy_args common_args(vector_case& c, const stored& logprobs, const stored& grad) {
  return {.logprobs = logprobs.any(),
          .old_logprobs = c.in("old_logprobs").any(),
          .advantages = c.in("advantages").any(),
          .mask = c.in("mask").any(),
          .normalizer = ls::count_tokens(c.exec, ls::local, {.mask = c.in("mask").any()}),
          .grad = grad.any(),
          .clip_low = c.option("clip_low").value_or(0.2),
          .clip_high = c.option("clip_high").value_or(0.2)};
}

ls::policy_summary run_as(vector_case& c, const ls::preset& trainer, policy_args args) {
  ls::policy_stats stats(c.exec);
  args.stats = stats;
  ls::policy_loss(c.exec, trainer.policy_loss(args));
  const auto summary = ls::reduce_stats(c.exec, ls::local, stats);
  c.expect("loss", {summary.loss});
  return summary;
}

void check_verl(vector_case& c, policy_objective objective, ls::ratio_level level) {
  const auto& grad = c.like("mask");
  policy_args args = common_args(c, c.in("logprobs"), grad);
  args.objective = objective;
  args.ratio = level;
  args.sapo_positive = c.option("tau_pos").value_or(1);
  args.sapo_negative = c.option("tau_neg").value_or(1);
  if (c.is("aggregation", "seq-mean-token-mean"))
    args.aggregation = aggregation::seq_mean_token_mean;
  const auto got = run_as(c, presets::verl, args);
  c.expect("grad", grad.read());
  c.expect("approx_kl_k1", {got.approx_kl_k1});
  if (objective == policy_objective::sapo) return;
  c.expect("clip_fraction",
           {objective == policy_objective::cispo ? got.cispo_clip_fraction : got.clip_fraction});
}

/// TRL counts every row, and its CISPO has only an upper bound.
policy_args trl_args(vector_case& c, const stored& logprobs, const stored& grad) {
  policy_args args = common_args(c, logprobs, grad);
  const int64_t rows = ls::count_rows(ls::local, c.inputs["mask"].extents[0]);
  if (c.is("loss_type", "grpo")) {
    args.aggregation = aggregation::seq_mean_token_mean;
    args.normalizer = rows;
  } else if (c.is("loss_type", "dr_grpo")) {
    args.normalizer = static_cast<double>(rows) * c.number("max_length");
  } else if (c.is("loss_type", "cispo")) {
    args.objective = policy_objective::cispo;
    args.clip_low = 1;
    args.clip_high = c.number("ratio_max") - 1;
  }
  if (c.is("ratio", "sequence")) args.ratio = ls::ratio_level::sequence;
  if (c.has("ref_logprobs")) args.ref_logprobs = c.in("ref_logprobs").any();
  if (c.has("weights")) args.weights = c.in("weights").any();
  args.dual_clip = c.option("delta");
  args.kl_weight = c.number("beta");
  args.kl_times_ratio = c.is("kl_times_ratio", "true");
  return args;
}

}  // namespace

TEST_CASE("verl's GSPO, CISPO and SAPO") {
  using level = ls::ratio_level;
  for_each_case({"gspo_verl"},
                [](auto& c) { check_verl(c, policy_objective::clipped, level::sequence); });
  for_each_case({"cispo_verl"},
                [](auto& c) { check_verl(c, policy_objective::cispo, level::token); });
  for_each_case({"sapo_verl"},
                [](auto& c) { check_verl(c, policy_objective::sapo, level::token); });
}

TEST_CASE("TRL's five loss types") {
  for_each_case({"grpo_loss_trl"}, [](vector_case& c) {
    const auto& grad = c.like("mask");
    const auto got = run_as(c, presets::trl, trl_args(c, c.in("logprobs"), grad));
    c.expect("grad", grad.read());
    if (c.has("ref_logprobs")) c.expect("kl", {got.kl_per_token});
    if (c.is("loss_type", "cispo")) return c.expect("cispo_clip_ratio", {got.clip_high_fraction});
    const bool by_row = c.is("ratio", "sequence");
    c.expect("clip_ratio/low_mean", {by_row ? got.row_clip_low_fraction : got.clip_low_fraction});
    c.expect("clip_ratio/high_mean",
             {by_row ? got.row_clip_high_fraction : got.clip_high_fraction});
    c.expect("clip_ratio/region_mean",
             {by_row ? got.row_clip_low_fraction + got.row_clip_high_fraction : got.clip_fraction});
  });
}

TEST_CASE("TRL's GRPO from logits and back, with an entropy bonus") {
  for_each_case({"grpo_from_logits_trl"}, [](vector_case& c) {
    const auto& logits = c.in("logits", ls::dtype::f32);
    const auto tokens = c.in("tokens").any();
    const auto& logprobs = c.like("mask");
    const auto& entropy = c.like("mask");
    policy_args args = trl_args(c, logprobs, logprobs);
    args.entropy = entropy.any();
    args.grad_entropy = entropy.any();
    args.entropy_weight = c.number("entropy_coef");
    const auto mask = c.in("mask").any();
    ls::token_logprobs(c.exec, logits.any(),
                       {.tokens = tokens,
                        .mask = mask,
                        .logprobs = logprobs.any(),
                        .entropy = entropy.any(),
                        .temperature = c.number("temperature")});
    const auto got = run_as(c, presets::trl, args);
    ls::token_logprobs_grad(c.exec, logits.any(),
                            {.tokens = tokens,
                             .mask = mask,
                             .grad_logprobs = logprobs.any(),
                             .grad_entropy = entropy.any(),
                             .grad = logits.any(),
                             .temperature = c.number("temperature")});
    c.expect("grad", logits.read());
    c.expect("kl", {got.kl_per_token});
    c.expect("entropy", {got.entropy});
  });
}

TEST_CASE("importance weights") {
  for_each_case({"importance_weights_trl", "importance_weights_verl"}, [](vector_case& c) {
    const auto& weights = c.like("mask");
    const auto mask = c.in("mask").any();
    const bool by_row = c.is("level", "sequence");
    ls::importance_weights(
        c.exec,
        {.old_logprobs = c.in("old_logprobs").any(),
         .rollout_logprobs = c.in("rollout_logprobs").any(),
         .mask = mask,
         .weights = weights.any(),
         .level = by_row ? ls::weight_level::sequence_sum : ls::weight_level::token,
         .low = c.option("weight_min").value_or(0),
         .high = c.option("weight_max"),
         .outside = c.is("outside", "mask") ? ls::outside_rule::zero : ls::outside_rule::truncate,
         .log_ratio_clamp = c.option("log_ratio_clamp")});
    if (c.is("normalize", "true"))
      ls::normalize_weights(c.exec, ls::local, {weights.any(), mask, weights.any(), by_row});
    c.expect_live("weights", weights.read());
  });
}

TEST_CASE("DPO and the pairwise loss") {
  for_each_case({"dpo_openrlhf", "pairwise_trl"}, [](vector_case& c) {
    const auto& chosen = c.in("chosen", ls::dtype::f32);
    const auto& rejected = c.in("rejected", ls::dtype::f32);
    const int64_t pairs = c.inputs["chosen"].extents[0];
    ls::loss_stats stats(c.exec);
    if (c.has("ref_chosen")) {
      const auto& better = c.like("chosen");
      const auto& worse = c.like("chosen");
      ls::dpo_loss(c.exec,
                   {chosen.any(),
                    rejected.any(),
                    c.in("ref_chosen").any(),
                    c.in("ref_rejected").any(),
                    {},
                    pairs,
                    chosen.any(),
                    rejected.any(),
                    better.any(),
                    worse.any(),
                    stats,
                    c.number("beta"),
                    c.is("ipo", "true") ? ls::dpo_objective::ipo : ls::dpo_objective::sigmoid,
                    c.number("label_smoothing")});
      c.expect("chosen_rewards", better.read());
      c.expect("rejected_rewards", worse.read());
    } else {
      ls::pairwise_loss_args<test_space> args{
          chosen.any(), rejected.any(),         {}, {}, pairs, chosen.any(), rejected.any(),
          stats,        c.number("center_coef")};
      if (c.has("margin")) args.margins = c.in("margin").any();
      ls::pairwise_loss(c.exec, args);
    }
    c.expect("loss", {ls::reduce_stats(c.exec, ls::local, stats).loss});
    c.expect("grad_chosen", chosen.read());
    c.expect("grad_rejected", rejected.read());
  });
}
