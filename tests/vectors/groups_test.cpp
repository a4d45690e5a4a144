// Advantages without a critic, and running moments. Each trainer's preset supplies its conventions.
#include <lockstep/lockstep.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

using ls::group_baseline;
using ls::group_scale;
using ls::detail::to_size;
namespace presets = ls::presets;

namespace {

/// Replaces `scores` by their advantages.
void compare(vector_case& c, const ls::preset& trainer, const stored& scores, bool leaves_one_out,
             group_scale scale) {
  ls::group_advantages_args<test_space> args{
      .scores = scores.any(),
      .advantages = scores.any(),
      .baseline = leaves_one_out ? group_baseline::leave_one_out : group_baseline::mean,
      .scale = scale};
  if (c.has("groups")) {
    args.groups = c.in("groups").any();
  } else {
    args.group_size = static_cast<int>(c.number("group_size"));
  }
  ls::group_advantages(c.exec, ls::local, trainer.group_advantages(args));
}

void whiten_as(vector_case& c, const ls::preset& trainer, const stored& values) {
  ls::whiten(c.exec, ls::local,
             trainer.whiten<test_space>({values.any(), c.in("mask").any(), values.any()}));
}

}  // namespace

TEST_CASE("TRL's groups") {
  for_each_case({"group_advantages_trl", "rloo_trl"}, [](vector_case& c) {
    const auto& scores = c.in("scores", ls::dtype::f32);
    compare(c, presets::trl, scores, !c.option("eps"),
            c.is("scale", "group")   ? group_scale::group
            : c.is("scale", "batch") ? group_scale::batch
                                     : group_scale::none);
    c.expect("advantages", scores.read());
  });
}

TEST_CASE("verl's groups") {
  for_each_case({"group_advantages_verl"}, [](vector_case& c) {
    const auto& scores = c.in("scores", ls::dtype::f32);
    const auto& advantages = c.like("mask");
    compare(c, presets::verl, scores, c.is("estimator", "rloo"),
            c.is("estimator", "grpo") ? group_scale::group : group_scale::none);
    ls::spread_to_tokens(c.exec, {scores.any(), c.in("mask").any(), advantages.any()});
    if (c.is("estimator", "reinforce_pp_baseline")) whiten_as(c, presets::verl, advantages);
    c.expect_live("advantages", advantages.read());
  });
}

TEST_CASE("verl's REINFORCE++ and ReMax") {
  for_each_case({"returns_verl"}, [](vector_case& c) {
    const auto& returns = c.like("mask");
    const auto& advantages = c.like("mask");
    ls::discounted_returns_args<test_space> args{.rewards = c.in("rewards").any(),
                                                 .mask = c.in("mask").any(),
                                                 .advantages = advantages.any(),
                                                 .returns = returns.any(),
                                                 .gamma = c.option("gamma").value_or(1)};
    if (c.has("baselines")) args.baselines = c.in("baselines").any();
    ls::discounted_returns(c.exec, presets::verl.discounted_returns(args));
    if (!c.has("baselines")) whiten_as(c, presets::verl, advantages);
    c.expect_live("returns", returns.read());
    c.expect_live("advantages", advantages.read());
  });
}

TEST_CASE("OpenRLHF's six estimators, from scores to advantages") {
  for_each_case({"advantages_openrlhf"}, [](vector_case& c) {
    const ls::preset& trainer = presets::openrlhf;
    const bool is_plain = c.is("estimator", "gae") || c.is("estimator", "reinforce");
    const auto& scores = c.in("scores", ls::dtype::f32);
    if (!is_plain)
      compare(c, trainer, scores, c.is("estimator", "rloo"),
              c.is("estimator", "group_norm") ? group_scale::group : group_scale::none);
    const auto mask = c.in("mask").any();
    const auto& advantages = c.like("mask");
    const auto& returns = c.like("mask");
    ls::kl_rewards(
        c.exec, trainer.kl_rewards<test_space>(
                    {.logprobs = c.in("kl").any(),
                     .ref_logprobs =
                         c.make(c.inputs["kl"].extents, numbers(c.inputs["kl"].data.size())).any(),
                     .scores = scores.any(),
                     .mask = mask,
                     .rewards = returns.any(),
                     .beta = c.number("beta")}));
    if (c.has("values")) {
      ls::gae(c.exec,
              trainer.gae<test_space>({returns.any(), c.in("values").any(), mask, advantages.any(),
                                       returns.any(), c.number("gamma"), c.number("lambda")}));
    } else {
      ls::discounted_returns(
          c.exec,
          trainer.discounted_returns<test_space>(
              {returns.any(), mask, advantages.any(), returns.any(), {}, c.number("gamma")}));
    }
    if (is_plain || c.is("estimator", "reinforce_baseline")) whiten_as(c, trainer, advantages);
    c.expect_live("returns", returns.read());
    c.expect_live("advantages", advantages.read());
  });
}

TEST_CASE("running moments over uneven ranks") {
  for_each_case({"running_moments_trlx"}, [](vector_case& c) {
    const auto ranks = static_cast<int>(c.number("world_size"));
    std::vector<std::map<std::string, numbers>> by_rank(to_size(ranks));
    ls::run_threads(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const numbers& given = c.inputs.at(of_rank("values", comm.rank())).data;
      const auto values = filled(owned<float, ax::batch>(given.size()), given);
      ls::running_moments running;
      int64_t end = 0;
      for (const int64_t size : c.inputs.at(of_rank("sizes", comm.rank())).integers) {
        end += size;
        const ls::moments latest = ls::masked_moments(
            exec, comm, {values.slice(ax::batch{}, end - size, end), ls::no_mask});
        running.update(latest);
        auto& mine = by_rank[to_size(comm.rank())];
        mine["mean"].push_back(running.total().mean);
        mine["variance"].push_back(running.total().variance);
        mine["std"].push_back(running.scale());
        mine["count"].push_back(static_cast<double>(running.total().count));
        mine["batch_mean"].push_back(latest.mean);
        mine["batch_std"].push_back(std::sqrt(latest.unbiased_variance));
      }
    });
    for (const auto& results : by_rank) {
      for (const auto& [name, values] : results) c.expect(name, values);
    }
  });
}
