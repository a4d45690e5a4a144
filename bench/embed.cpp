// 16384 random ids in GPT-2's token table.
#include <lockstep/embed/embed.hpp>

#include "harness.hpp"

namespace {

void embedding(benchmark::State& state, bool backward) {
  auto table = normal(ls::tensor<float, ax::vocab, ax::feature>(50257, 768));
  auto hidden = normal(ls::tensor<float, ax::batch, ax::seq, ax::feature>(1, 16384, 768));
  const auto ids = random_ids(16384, 50257);
  measure(state, {4 * hidden.size(), 4 * (backward ? table.size() : hidden.size())}, [&] {
    backward ? ls::embed_grad(executor(), table, {.indices = ids, .grad_out = hidden})
             : ls::embed(executor(), table, {.indices = ids, .out = hidden});
  });
}

}  // namespace

void add_embed_benchmarks() {
  add("embed/f32", embedding, false);
  add("embed_grad/f32", embedding, true);
}
