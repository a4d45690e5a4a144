// The memory traffic of a linear head over kept sets, which reads only their rows of the weight.
#pragma once

#include "cuda/traffic/announce.cuh"

TEST_CASE_FIXTURE(gpu, "a linear head over kept sets of 50") {
  constexpr int64_t tokens = 4;
  constexpr int64_t kept = 50;
  constexpr int64_t features = 4096;
  const auto no_product = [](const ls::matrix_product&) { throw std::logic_error("a product"); };
  for (const dtype type : {dtype::bf16, dtype::f32}) {
    const on_device row(type, {features}, dice(1).values(features, -0.1, 0.1, type));
    const ls::any_view weight(
        {row.values.data(), type, shape{151936, features}, shape{0, 1}, ls::memory_space::device});
    const on_device hidden(type, {1, tokens, features}, numbers(tokens * features, 0.25));
    const on_device ids(dtype::i64, {1, tokens}, {0, 50 * 700, 100 * 700, 150 * 700});
    const on_device sets(dtype::i32, {1, tokens, kept},
                         reference::each(tokens * kept, [](std::size_t i) { return 700 * i; }));
    const on_device logprobs(dtype::f32, {1, tokens});
    const on_device saved(dtype::f64, {1, tokens});
    // The simulator has no cache, so each product reads its hidden state too.
    const int64_t rows = tokens * kept * features * size_of(type);
    announced(exec, ls::detail::text("kept head ", name_of(type)), {2 * rows, 0}, [&] {
      ls::linear_logprobs(exec, hidden,
                          {.weight = weight,
                           .product = no_product,
                           .tokens = ids,
                           .logprobs = logprobs,
                           .logsumexp = saved,
                           .kept = sets});
    });
    CHECK_CLOSE(logprobs.read(), numbers(tokens, -std::log(kept)));
    announced(exec, ls::detail::text("its gradient ", name_of(type)), {3 * rows, 0}, [&] {
      ls::linear_logprobs_grad(exec, hidden,
                               {.weight = weight,
                                .product = no_product,
                                .tokens = ids,
                                .grad_logprobs = logprobs,
                                .saved_logsumexp = saved,
                                .grad_hidden = hidden,
                                .kept = sets});
    });
  }
}
