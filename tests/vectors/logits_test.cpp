// The full KL, sampling's filters, and the response mask.
#include <lockstep/lockstep.hpp>

#include "support/reference.hpp"
#include "vectors/vectors.hpp"

TEST_CASE("the KL over the vocabulary") {
  for_each_case({"kl_full_trl"}, [](vector_case& c) {
    const shape& extents = c.inputs["logits"].extents;
    const auto& kl = c.make({extents[0], extents[1]});
    const auto& grad = c.like("logits");
    ls::full_kl(c.exec, c.in("logits").any(),
                {.ref_logits = c.in("ref_logits").any(), .kl = kl.any(), .grad = grad.any()});
    c.expect("kl", kl.read());
    c.expect("grad", grad.read());
  });
}

TEST_CASE("what sampling keeps") {
  for_each_case({"sampling_transformers"}, [](vector_case& c) {
    const int64_t rows = c.inputs["logits"].extents[0];
    for (const ls::dtype type : {ls::dtype::f32, ls::dtype::bf16}) {
      const auto& probabilities = c.like("logits");
      const auto& ids = c.make({rows}, numbers(ls::detail::to_size(rows)), ls::dtype::i64);
      ls::sample_tokens(c.exec, c.in("logits", type).any(),
                        {.row_ids = ids.any(),
                         .tokens = ids.any(),
                         .probabilities = probabilities.any(),
                         .temperature = c.option("temperature").value_or(1),
                         .top_k = static_cast<int>(c.option("top_k").value_or(1000)),
                         .top_p = c.option("top_p").value_or(1),
                         .min_p = c.option("min_p").value_or(0)});
      const numbers got = probabilities.read();
      c.expect("probs", got);
      c.expect("keep",
               reference::each(got.size(), [&](std::size_t i) { return got[i] > 0 ? 1 : 0; }), 0);
    }
  });
}

TEST_CASE("the response mask") {
  for_each_case({"response_mask_verl"}, [](vector_case& c) {
    const auto& mask = c.like("tokens", ls::dtype::boolean);
    ls::response_mask(c.exec, {c.in("tokens").any(), c.inputs["eos"].integers, mask.any()});
    c.expect("mask", mask.read(), 0);
  });
}
