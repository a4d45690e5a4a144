// A row's address, the number of rows and offsets past 2^31 change nothing.
#include "cuda/device.cuh"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

/// The log-prob, entropy and log-sum-exp of each row, and then the gradient.
numbers all_results(ls::cuda_executor& exec, const on_device& logits, const on_device& grad,
                    int64_t target) {
  const shape tokens = {logits.values.extents()[0], logits.values.extents()[1]};
  const std::size_t count = to_size(tokens[0] * tokens[1]);
  const on_device ids(dtype::i32, tokens, numbers(count, static_cast<double>(target)));
  const on_device upstream(dtype::f32, tokens, numbers(count, 0.5));
  const on_device logprobs(dtype::f32, tokens);
  const on_device entropy(dtype::f32, tokens);
  const on_device logsumexp(dtype::f64, tokens);
  ls::token_logprobs(
      exec, logits,
      {.tokens = ids, .logprobs = logprobs, .entropy = entropy, .logsumexp = logsumexp});
  ls::token_logprobs_grad(exec, logits,
                          {.tokens = ids,
                           .grad_logprobs = upstream,
                           .grad_entropy = upstream,
                           .saved_logsumexp = logsumexp,
                           .saved_entropy = entropy,
                           .grad = grad});
  exec.synchronize();
  numbers all;
  for (const on_device* const each : {&logprobs, &entropy, &logsumexp, &grad}) {
    const numbers part = each->read();
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

numbers expected_results(const numbers& row, int64_t target) {
  const reference::softmax exact(row, 1);
  numbers all = {exact.logprobs[to_size(target)], exact.entropy, exact.logsumexp};
  for (std::size_t i = 0; i < row.size(); ++i) {
    const double p = std::exp(exact.logprobs[i]);
    all.push_back(0.5 *
                  ((i == to_size(target) ? 1 : 0) - p - p * (exact.logprobs[i] + exact.entropy)));
  }
  return all;
}

double tolerance_of(dtype type) { return type == dtype::f32 ? 1e-6 : 0x1p-8; }

}  // namespace

TEST_CASE_FIXTURE(gpu,
                  "log-probs and their gradient have the same bits at each offset in 16 bytes") {
  dice random(1);
  for (const dtype type : real_types) {
    for (const int64_t vocab : {1, 7, 2048, 4099, 50257}) {
      CAPTURE(name_of(type));
      CAPTURE(vocab);
      const numbers row = random.values(vocab, -9, 9, type);
      const auto target = random.pick<int64_t>({0, vocab / 2, vocab - 1});
      const int64_t offsets = 16 / size_of(type);
      numbers aligned;
      for (int64_t pair = 0; pair < offsets * (vocab == 50257 ? 1 : offsets); ++pair) {
        CAPTURE(pair);
        const on_device logits(type, {1, 1, vocab}, row, pair % offsets);
        const on_device grad(type, {1, 1, vocab}, {}, pair * 3 % offsets + pair / offsets);
        const numbers got = all_results(exec, logits, grad, target);
        if (pair == 0) aligned = got;
        REQUIRE((got == aligned && grad.start_is_untouched()));
      }
      CHECK_CLOSE(aligned, expected_results(row, target), tolerance_of(type));
    }
  }
}

TEST_CASE_FIXTURE(gpu, "a row has the same bits alone, when blocks share it, as among many") {
  dice random(2);
  const int64_t vocab = 9001;
  const int64_t rows = ls::detail::engine_of(exec).blocks_to_fill_gpu();
  const on_device one(dtype::f32, {1, 1, vocab}, random.values(vocab, -9, 9));
  const ls::any_view many({one.values.data(), dtype::f32, shape{1, rows, vocab}, shape{0, 0, 1},
                           ls::memory_space::device});
  const on_device ids(dtype::i64, {1, rows}, numbers(to_size(rows), 5));
  const on_device logprobs(dtype::f32, {1, rows});
  const on_device logsumexp(dtype::f64, {1, rows});
  ls::token_logprobs(exec, many, {.tokens = ids, .logprobs = logprobs, .logsumexp = logsumexp});
  CHECK(logsumexp.read() == numbers(to_size(rows), all_results(exec, one, one, 5)[2]));
}

TEST_CASE_FIXTURE(gpu, "a vocabulary of 300,000 has parts of several tiles") {
  dice random(3);
  const numbers row = random.values(300'001, -9, 9);
  const on_device logits(dtype::f32, {1, 1, 300'001}, row, 3);
  CHECK_CLOSE(all_results(exec, logits, logits, 299'999), expected_results(row, 299'999), 1e-6);
}

TEST_CASE_FIXTURE(gpu, "rows too large for a saved log-sum-exp are summed again, among others") {
  dice random(7);
  const int64_t vocab = 2500;
  numbers rows = random.values(70 * vocab, -9, 9, dtype::i8);
  const auto is_large = [](int64_t row) { return row % 23 < 2; };
  for (int64_t i = 0; i < std::ssize(rows); ++i) rows[to_size(i)] += is_large(i / vocab) ? 4e6 : 0;
  const on_device logits(dtype::f32, {7, 10, vocab}, rows, 1);
  const numbers got = all_results(exec, logits, logits, 9);
  for (int64_t row = 0; row < 70; ++row) {
    const numbers expected = expected_results(reference::row_of(rows, row, vocab), 9);
    const auto first = got.begin() + 3 * 70 + row * vocab;
    CHECK_CLOSE(numbers(first, first + vocab), numbers(expected.begin() + 3, expected.end()));
  }
}

TEST_CASE_FIXTURE(gpu, "every dtype is packed and unpacked at each offset in 16 bytes") {
  dice random(4);
  for (int kind = 0; kind <= static_cast<int>(dtype::f64); ++kind) {
    const auto type = static_cast<dtype>(kind);
    CAPTURE(name_of(type));
    for (int64_t offset = 0; offset < 16 / size_of(type); ++offset) {
      for (const dtype stored_as : real_types) {
        if (!ls::detail::is_real(type) && stored_as != dtype::f32) continue;
        const int64_t count = random.pick({1, 15, 1024, 4097});
        const numbers values =
            random.values(count, 0, 100, ls::detail::is_real(type) ? dtype::u8 : type);
        const on_device from(type, {count}, values, offset);
        const on_device to(type, {count}, {}, offset);
        const auto layout = ls::make_layout({from.values}, {.store_reals_as = stored_as});
        const on_device buffer(layout.slots()[0].type,
                               {layout.bytes() / size_of(layout.slots()[0].type)});
        ls::pack(exec, {from.values}, {layout, buffer.values});
        ls::unpack(exec, {to.values}, {layout, buffer.values});
        numbers padded = values;
        padded.resize(to_size(buffer.values.size()));
        REQUIRE((buffer.read() == padded && to.read() == values && to.start_is_untouched()));
      }
    }
  }
}

TEST_CASE_FIXTURE(gpu, "the embedding and its gradient work at each offset, between any dtypes") {
  dice random(5);
  const int64_t width = 2051;
  const numbers rows = random.values(2 * width, -100, 100, dtype::i8);
  const on_device ids(dtype::i64, {1, 2}, {1, 0});
  numbers swapped(rows.begin() + width, rows.end());
  swapped.insert(swapped.end(), rows.begin(), rows.begin() + width);
  for (int pair = 0; pair < 9 * 8; ++pair) {
    CAPTURE(pair);
    const on_device table(real_types[pair % 3], {2, width}, rows, pair / 9);
    const on_device out(real_types[pair / 3 % 3], {1, 2, width}, {}, random.between(0, 7));
    const on_device grad(table.values.type(), {2, width}, {}, pair / 9);
    ls::embed(exec, table.values, {.indices = ids, .out = out});
    ls::embed_grad(exec, grad.values, {.indices = ids, .grad_out = out});
    REQUIRE((out.read() == swapped && grad.read() == rows));
    REQUIRE((out.start_is_untouched() && grad.start_is_untouched()));
  }
}

TEST_CASE_FIXTURE(gpu, "rows that lie past element 2^31 are found") {
  dice random(6);
  const int64_t far = (int64_t{1} << 31) + 3;
  const numbers rows = random.values(2 * 99, -9, 9, dtype::bf16);
  const on_device near(dtype::bf16, {2, 1, 99}, rows);
  const on_device apart(dtype::bf16, {2, 1, 99}, rows, 0, {far, 0, 1});
  CHECK(all_results(exec, apart, apart, 7) == all_results(exec, near, near, 7));

  const auto layout = ls::make_layout({apart.values});
  const on_device buffer(dtype::u8, {layout.bytes()});
  near.write(rows);
  ls::pack(exec, {near.values}, {layout, buffer.values});
  ls::unpack(exec, {apart.values}, {layout, buffer.values});
  CHECK(apart.read() == rows);

  const ls::any_view table({apart.values.data(), dtype::bf16, shape{2, 99}, shape{far, 1},
                            ls::memory_space::device, true});
  const on_device ids(dtype::i32, {2, 1}, {1, 1});
  ls::embed(exec, table, {.indices = ids, .out = near});
  CHECK(reference::row_of(near.read(), 0, 99) == reference::row_of(rows, 1, 99));
  ls::embed_grad(exec, table, {.indices = ids, .grad_out = near});
  CHECK(apart.read() ==
        reference::each(rows.size(), [&](std::size_t i) { return i < 99 ? 0 : 2 * rows[i]; }));
}

TEST_CASE_FIXTURE(gpu, "of tensors that overlap, unpack leaves the later one's values") {
  const on_device memory(dtype::i32, {6000});
  const auto part = [&](int64_t first) {
    return ls::device_view<int, ax::flat>(static_cast<int*>(memory.values.data()) + first, 4000);
  };
  const std::vector<ls::any_view> parts = {part(2000), part(0)};
  const on_device buffer(dtype::i32, {8000},
                         reference::each(8000, [](std::size_t i) { return i < 4000 ? 1 : 2; }));
  const graph unpacking(stream,
                        [&] { ls::unpack(exec, parts, {ls::make_layout(parts), buffer.values}); });
  unpacking.replay();
  CHECK(unpacking.nodes() == 2);
  CHECK(memory.read() == reference::each(6000, [](std::size_t i) { return i < 4000 ? 2 : 1; }));
}
