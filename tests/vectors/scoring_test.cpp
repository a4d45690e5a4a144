#include <lockstep/embed/position_ids.hpp>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/logprobs.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

using ls::dtype;

TEST_CASE("log-probs, entropy and both gradients") {
  for_each_case({"logprobs_trl"}, [](vector_case& c) {
    const auto tokens = c.in("tokens").any();
    const double temperature = c.number("temperature");
    for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
      const auto& logprobs = c.like("tokens");
      const auto& entropy = c.like("tokens");
      ls::token_logprobs(c.exec, c.in("logits", type).any(),
                         {.tokens = tokens,
                          .logprobs = logprobs.any(),
                          .entropy = entropy.any(),
                          .temperature = temperature});
      c.expect("logprobs", logprobs.read());
      c.expect("entropy", entropy.read());
    }
    for (const std::string source : {"logprobs", "entropy"}) {
      if (!c.has(source + "_weight")) continue;
      const auto& logits = c.in("logits");
      ls::token_logprobs_grad_args<test_space> args{
          .tokens = tokens, .grad = logits.any(), .temperature = temperature};
      (source == "entropy" ? args.grad_entropy : args.grad_logprobs) =
          c.in(source + "_weight").any();
      ls::token_logprobs_grad(c.exec, logits.any(), args);
      c.expect("grad_from_" + source, logits.read());
    }
  });
}

TEST_CASE("cross-entropy with a shift and an ignore index") {
  for_each_case({"lm_loss_openrlhf"}, [](vector_case& c) {
    const shape& extents = c.inputs["logits"].extents;
    const auto shift = static_cast<int64_t>(c.number("shift"));
    const auto ignored = static_cast<int64_t>(c.number("ignore_index"));
    const int64_t scored = extents[1] - shift;
    using logits_type = owned<float, ax::batch, ax::seq, ax::vocab>;
    const auto logits =
        filled(logits_type(extents[0], extents[1], extents[2]), c.inputs["logits"].data);
    const auto ids = rows_of<int64_t>(extents[0], c.inputs["tokens"].data);
    per_token<bool> counted(ids.extents());
    std::ranges::transform(ids, counted.begin(), [&](int64_t id) { return id != ignored; });
    const auto from = logits.slice(ax::seq{}, 0, scored);
    const auto labels = ids.slice(ax::seq{}, shift, extents[1]);
    const auto mask = counted.slice(ax::seq{}, shift, extents[1]);

    per_token<> logprobs(labels.extents());
    logits_type grad(logits.extents());
    ls::loss_stats stats(c.exec);
    ls::token_logprobs(c.exec, from,
                       {.tokens = labels, .logprobs = logprobs, .ignore_index = ignored});
    ls::aggregate_loss(c.exec, {.losses = logprobs,
                                .mask = mask,
                                .normalizer = ls::count_tokens(c.exec, ls::local, {.mask = mask}),
                                .grad = logprobs,
                                .stats = stats,
                                .grad_scale = -1});
    ls::token_logprobs_grad(c.exec, from,
                            {.tokens = labels,
                             .grad_logprobs = logprobs,
                             .grad = grad.slice(ax::seq{}, 0, scored),
                             .ignore_index = ignored});
    c.expect("loss", {-ls::reduce_stats(c.exec, ls::local, stats).loss});
    c.expect("grad", values_of(grad));
  });
}

TEST_CASE("position ids") {
  for_each_case({"position_ids_verl", "position_ids_trlx"}, [](vector_case& c) {
    const auto& positions = c.like("mask", dtype::i64);
    ls::position_ids_args<test_space> args{.mask = c.in("mask").any(),
                                           .positions = positions.any()};
    if (c.option("fill")) args.pad_value = static_cast<int64_t>(c.number("fill"));
    ls::position_ids(c.exec, args);
    c.expect("positions", positions.read(), 0);
  });
}
