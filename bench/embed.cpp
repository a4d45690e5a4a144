// Random ids in GPT-2's token table.
#include <lockstep/embed/embed.hpp>

#include "harness.hpp"

namespace {

void embedding(benchmark::State& state, int64_t tokens, bool backward) {
  auto table = normal(ls::tensor<float, ax::vocab, ax::feature>(50257, 768));
  auto hidden = normal(ls::tensor<float, ax::batch, ax::seq, ax::feature>(1, tokens, 768));
  const auto ids = random_ids(tokens, 50257);
  measure(state, {4 * hidden.size(), 4 * (backward ? table.size() : hidden.size())}, [&] {
    backward ? ls::embed_grad(executor(), table, {.indices = ids, .grad_out = hidden})
             : ls::embed(executor(), table, {.indices = ids, .out = hidden});
  });
}

}  // namespace

void add_embed_benchmarks() {
  for (const int64_t tokens : {16384, 163840}) {
    add(ls::detail::text("embed/f32/", tokens), embedding, tokens, false);
    add(ls::detail::text("embed_grad/f32/", tokens), embedding, tokens, true);
  }
}
