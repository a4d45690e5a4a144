// examples/recipes, against the trainers' own functions.
#include <algorithm>

#include "../../examples/recipes/advantages.hpp"
#include "../../examples/recipes/losses.hpp"
#include "../../examples/recipes/preference.hpp"
#include "support/reference.hpp"
#include "vectors/vectors.hpp"

namespace {

void run_policy_recipe(vector_case& c, const recipes::batch& b,
                       const std::function<ls::any_rows(const char*)>& input) {
  const auto mean = ls::aggregation::token_mean;
  if (c.name.starts_with("dppo")) {
    add_loss(c.exec, b, mean, recipes::dppo{c.name == "dppo_kl"}, b.old_logprobs, b.advantages);
  } else if (c.name == "dro") {
    const recipes::dro loss{static_cast<float>(c.number("beta"))};
    add_loss(c.exec, b, mean, loss, b.old_logprobs, b.advantages);
  } else if (c.name == "geo_mean") {
    geo_mean_loss(c.exec, b);
  } else if (c.name == "vespo") {
    vespo_loss(c.exec, b);
  } else if (c.name == "kl_cov") {
    kl_cov_loss(c.exec, b, c.number("share"));
  } else if (c.name == "clip_cov") {
    clip_cov_loss(c.exec, b, input("noise"), c.number("share"));
  } else if (c.name == "unbiased_kl") {
    const ls::any_rows ref = input("ref_logprobs");
    ls::token_kl(c.exec, ls::presets::openrlhf_0_11.token_kl<test_space>(
                             {b.logprobs, ref, b.mask, b.token_scratch, {}, ls::kl_estimator::k3}));
    add_loss(c.exec, b, mean, recipes::unbiased_kl{}, b.old_logprobs, ref, b.token_scratch);
  } else {
    gate_weights(
        c.exec, b, input("rollout_logprobs"),
        {c.name == "binary_kl", c.is("level", "seq"), static_cast<float>(c.number("most"))});
    ls::policy_loss_args<test_space> args{b.logprobs,   b.old_logprobs, b.advantages, b.mask,
                                          b.normalizer, b.grad,         b.stats};
    args.weights = b.token_scratch;
    ls::policy_loss(c.exec, ls::presets::openrlhf_0_11.policy_loss(args));
  }
}

recipes::scores floats_of(const numbers& values) { return {values.begin(), values.end()}; }

}  // namespace

TEST_CASE("the recipes for policy losses, padded and packed") {
  for (int seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    for_each_case({"recipes_policy_losses"}, [&](vector_case& c) {
      dice random(seed);
      batch rows(random, c.inputs["mask"].extents[0], c.inputs["mask"].extents[1],
                 c.inputs["mask"].data);
      const auto input = [&](const char* name) -> ls::any_rows {
        return rows.input(c.inputs.at(name).data);
      };
      const ls::any_rows mask = rows.mask_operand();
      const token_operand& grad = rows.output();
      ls::loss_stats stats(c.exec);
      run_policy_recipe(c,
                        {input("logprobs"), input("old_logprobs"), input("advantages"), mask, grad,
                         ls::count_tokens(c.exec, ls::local, {.mask = mask}), stats, rows.output(),
                         c.make({rows.rows}).any()},
                        input);
      c.expect("loss", {ls::reduce_stats(c.exec, ls::local, stats).loss});
      c.expect("grad", grad.read());
    });
  }
}

TEST_CASE("the recipes for DPO's relatives") {
  for_each_case({"recipes_preference_losses"}, [](vector_case& c) {
    const ls::any_view mask = c.in("mask").any();
    const stored& grad = c.like("mask");
    const int64_t pairs = mask.extents()[0] / 2;
    ls::loss_stats stats(c.exec);
    if (c.name == "sft") {
      numbers chosen = c.inputs["mask"].data;
      std::fill(chosen.begin() + mask.size() / 2, chosen.end(), 0);
      const ls::any_view live = c.make(c.inputs["mask"].extents, chosen).any();
      ls::aggregate_loss(c.exec, {.losses = c.in("logprobs").any(),
                                  .mask = live,
                                  .normalizer = ls::count_tokens(c.exec, ls::local, {.mask = live}),
                                  .grad = grad.any(),
                                  .stats = stats,
                                  .grad_scale = -1});
      c.expect("loss", {-ls::reduce_stats(c.exec, ls::local, stats).loss});
      return c.expect("grad", grad.read());
    }
    const bool by_mean = c.name == "sigmoid_norm";
    const stored& sums = c.like("ref");
    ls::sum_tokens(c.exec, {c.in("logprobs").any(), mask, sums.any(), by_mean});
    numbers ref = c.inputs["ref"].data;
    for (int64_t row = 0; by_mean && row < 2 * pairs; ++row) {
      const auto first = c.inputs["mask"].data.begin() + row * mask.extents()[1];
      ref.begin()[row] /= static_cast<double>(std::count(first, first + mask.extents()[1], 1));
    }
    const auto half = [&](const numbers& values, int64_t which) -> const stored& {
      return c.make({pairs, 1},
                    {values.begin() + which * pairs, values.begin() + (which + 1) * pairs});
    };
    const stored* const grads[] = {&half(ref, 0), &half(ref, 1)};
    const recipes::pairs p{half(sums.read(), 0).any(),
                           half(sums.read(), 1).any(),
                           half(ref, 0).any(),
                           half(ref, 1).any(),
                           grads[0]->any(),
                           grads[1]->any(),
                           pairs,
                           stats};
    if (by_mean) {
      ls::dpo_loss(c.exec, {.chosen = p.chosen,
                            .rejected = p.rejected,
                            .ref_chosen = p.ref_chosen,
                            .ref_rejected = p.ref_rejected,
                            .normalizer = pairs,
                            .grad_chosen = p.grad_chosen,
                            .grad_rejected = p.grad_rejected,
                            .stats = stats});
    } else {
      const std::string_view names[] = {"exo_pair", "nca_pair", "bco_pair", "sppo_hard",
                                        "apo_zero", "apo_down", "discopop", "udpo"};
      const auto rule = static_cast<recipes::pair_rule>(std::ranges::find(names, c.name) - names);
      preference_loss(c.exec, p, {.rule = rule, .smoothing = 0.125F});
    }
    numbers by_row = grads[0]->read();
    for (const double each : grads[1]->read()) by_row.push_back(each);
    ls::spread_to_tokens(c.exec, {c.make({2 * pairs}, by_row).any(), mask, grad.any(), by_mean});
    c.expect("loss", {ls::reduce_stats(c.exec, ls::local, stats).loss});
    c.expect("grad", grad.read());
  });
}

TEST_CASE("the recipes for advantages") {
  for_each_case({"recipes_advantages"}, [](vector_case& c) {
    ls::cpu_executor host;
    const recipes::grouping by{host, ls::local, c.inputs["groups"].integers};
    const recipes::scores scores = floats_of(c.inputs["scores"].data);
    const ls::any_view mask = c.in("mask").any();
    const stored& lengths = c.like("scores");
    ls::sum_tokens(c.exec, {mask, mask, lengths.any()});
    const recipes::scores found =
        c.name == "gdpo"        ? gdpo(by, {scores, floats_of(c.inputs["second"].data)},
                                       floats_of({1, c.number("weight")}))
        : c.name == "opo"       ? opo(by, scores, floats_of(lengths.read()))
        : c.name == "pass_at_k" ? pass_at_k(by, scores)
                                : recipes::flash_reinforce(host, ls::local, scores);
    const stored& out = c.like("mask");
    ls::spread_to_tokens(
        c.exec, {c.make({std::ssize(found)}, {found.begin(), found.end()}).any(), mask, out.any()});
    if (c.name == "gdpo") ls::whiten(c.exec, ls::local, {out.any(), mask, out.any()});
    c.expect("advantages", out.read());
  });
}
