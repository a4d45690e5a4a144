// f32 tensors into one buffer of f32 or bf16, and back.
#include <lockstep/pack/pack.hpp>
#include <vector>

#include "harness.hpp"

namespace {

std::vector<int64_t> gpt2_counts() {
  constexpr int64_t d = 768;
  std::vector<int64_t> counts = {50257 * d, 1024 * d};
  for (int block = 0; block < 12; ++block) {
    counts.insert(counts.end(),
                  {d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d});
  }
  counts.insert(counts.end(), {d, d});
  return counts;
}

std::vector<int64_t> ten_gpt2_counts() {
  std::vector<int64_t> counts = gpt2_counts();
  for (int64_t& count : counts) count *= 10;
  return counts;
}

std::vector<int64_t> tiny_counts() {
  std::vector<int64_t> counts(1000);
  std::ranges::generate(counts, [i = 0]() mutable { return 1 + 3 * (i++ % 20); });
  return counts;
}

void round_trip(benchmark::State& state, std::vector<int64_t> (*counts)(), ls::dtype stored) {
  std::vector<ls::tensor<float, ax::flat>> tensors;
  int64_t elements = 0;
  for (const int64_t count : counts()) {
    tensors.push_back(normal(ls::tensor<float, ax::flat>(count)));
    elements += count;
  }
  const std::vector<ls::any_view> list(tensors.begin(), tensors.end());
  const auto layout = ls::make_layout(list, {.store_reals_as = stored});
  ls::tensor<std::uint8_t, ax::flat> buffer(layout.bytes());
  const int64_t bytes = elements * (4 + size_of(stored));
  measure(state, {bytes, bytes}, [&] {
    ls::pack(executor(), list, {.layout = layout, .buffer = buffer});
    ls::unpack(executor(), list, {.layout = layout, .buffer = buffer});
  });
}

}  // namespace

void add_pack_benchmarks() {
  for (const ls::dtype stored : {ls::dtype::f32, ls::dtype::bf16}) {
    add(ls::detail::text("pack/gpt2/", name_of(stored)), round_trip, gpt2_counts, stored);
    add(ls::detail::text("pack/ten_gpt2/", name_of(stored)), round_trip, ten_gpt2_counts, stored);
    add(ls::detail::text("pack/tiny/", name_of(stored)), round_trip, tiny_counts, stored);
  }
}
