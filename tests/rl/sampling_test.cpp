#include <lockstep/core/detail/philox.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <numeric>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

struct filters {
  double temperature = 1;
  int64_t top_k = INT32_MAX;
  double top_p = 1;
  double min_p = 0;

  /// By sorting, as the filters are defined.
  [[nodiscard]] numbers probabilities(numbers logits) const {
    std::vector<std::size_t> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t j) { return std::pair(logits[j], j); });
    const auto distribution = [&] {
      numbers p = reference::softmax(logits, temperature).logprobs;
      for (double& each : p) each = std::exp(each);
      return p;
    };
    const double kth = logits[order[to_size(std::max<int64_t>(std::ssize(logits) - top_k, 0))]];
    for (double& logit : logits) logit = logit < kth ? -HUGE_VAL : logit;
    const numbers p = distribution();
    double dropped = 0;
    for (std::size_t at = 0; at + 1 < order.size(); ++at) {
      dropped += p[order[at]];
      if (dropped <= 1 - top_p || p[order[at]] < min_p * p[order.back()])
        logits[order[at]] = -HUGE_VAL;
    }
    return distribution();
  }
};

struct samples {
  numbers tokens, logprobs, filtered_logprobs, probabilities;
};

/// `logits` has a row for each id, or one row for all.
samples sample(const numbers& logits, int64_t vocab, const numbers& ids, const filters& by,
               int64_t step = 0, dtype type = dtype::f32) {
  test_executor exec = default_executor();
  const int64_t rows = std::ssize(ids);
  const bool repeats = std::ssize(logits) < rows * vocab;
  dice random(vocab);
  const stored given(type, {repeats ? 1 : rows, vocab}, logits, &random);
  const shape extents = {rows, vocab};
  const shape strides = {repeats ? 0 : given.any().strides()[0], given.any().strides()[1]};
  const stored numbered(dtype::i64, {rows}, ids);
  const stored steps(dtype::i32, {rows}, numbers(ids.size(), 3));
  const stored tokens(random.index_type(), {rows}, {}, &random);
  const stored logprobs(dtype::f32, {rows});
  const stored filtered(dtype::f32, {rows});
  const stored probabilities(dtype::f32, {repeats ? 0 : rows, vocab});
  ls::sample_tokens(exec,
                    ls::any_view({given.any().data(), type, extents, strides, test_space::value}),
                    {.row_ids = numbered.any(),
                     .tokens = tokens.any(),
                     .logprobs = logprobs.any(),
                     .filtered_logprobs = filtered.any(),
                     .probabilities = ls::any_rows{probabilities.any(), {}, !repeats},
                     .seed = 0xfeedfacecafebeefU,
                     .step = step - 3,
                     .steps = steps.any(),
                     .temperature = by.temperature,
                     .top_k = by.top_k,
                     .top_p = by.top_p,
                     .min_p = by.min_p});
  return {tokens.read(), logprobs.read(), filtered.read(), probabilities.read()};
}

numbers counting(std::size_t count) {
  return reference::each(count, [](std::size_t i) { return i; });
}

}  // namespace

TEST_CASE("the generator gives the known answers that its authors publish") {
  CHECK(ls::detail::philox(0, 0, 0) == 0xe169c58d'6627e8d5U);
  CHECK(ls::detail::philox(UINT64_MAX, UINT64_MAX, UINT64_MAX) == 0x41c83b0e'408f276dU);
  CHECK(ls::detail::philox(0x85a308d3'243f6a88U, 0x03707344'13198a2eU, 0x299f31d0'a4093822U) ==
        0x94fdcceb'd16cfe09U);
}

TEST_CASE("the filters are those of a sort, and the token inverts the distribution") {
  for (int seed = 0; seed < (on_host ? 150 : 8); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int64_t vocab = random.between(1, seed % 8 == 0 ? 1500 : 40);
    const dtype type = random.real_type();
    // Whole numbers make many ties.
    numbers logits = random.values(2 * vocab, -4, 4, random.one_in(3) ? dtype::i32 : type);
    for (std::size_t at = 1; at < to_size(vocab); ++at)
      logits[at] = random.one_in(8) ? -HUGE_VAL : logits[at];
    const filters by{random.pick({0.6, 1.0}), random.pick<int64_t>({1, 7, 9999, 9999}),
                     random.pick({0.0, 0.371, 0.913, 1.0}), random.pick({0.0, 0.0, 0.07})};
    const samples got = sample(logits, vocab, {-5, 0x1p50}, by, seed, type);
    for (std::size_t row = 0; row < 2; ++row) {
      const auto of = [&](const numbers& all) {
        return reference::row_of(all, static_cast<int64_t>(row), vocab);
      };
      const numbers p = by.probabilities(of(logits));
      CHECK_CLOSE(of(got.probabilities), p);
      const uint64_t id = row == 0 ? static_cast<uint64_t>(-5) : uint64_t{1} << 50;
      double left = static_cast<double>(
                        ls::detail::philox(id, static_cast<uint64_t>(seed), 0xfeedfacecafebeefU)) *
                    0x1p-64;
      std::size_t token = 0;
      while (left >= p[token]) left -= p[token++];
      CHECK(got.tokens[row] == static_cast<double>(token));
      CHECK_CLOSE(got.filtered_logprobs[row], std::log(p[token]));
      CHECK_CLOSE(got.logprobs[row],
                  reference::softmax(of(logits), by.temperature).logprobs[token]);
    }
  }
}

TEST_CASE("a row's token does not depend on its batch") {
  const numbers logits = dice(0).values(4 * 33, -1, 1);
  const samples whole = sample(logits, 33, {10, 11, 12, 13}, {.top_p = 0.9});
  const samples alone = sample(reference::row_of(logits, 2, 33), 33, {12}, {.top_p = 0.9});
  CHECK((alone.tokens[0] == whole.tokens[2] &&
         alone.filtered_logprobs[0] == whole.filtered_logprobs[2]));
}

TEST_CASE("tokens follow the distribution, and neighbouring rows and steps are independent") {
  const std::size_t draws = on_host ? 40'000 : 60;
  const numbers logits = on_host ? dice(3).values(11, -2, 2) : numbers{0, 1};
  const auto vocab = logits.size();
  for (const filters& by : {filters{}, filters{0.7, 8, 0.95, 0.02}}) {
    const numbers p = by.probabilities(logits);
    const numbers first = sample(logits, std::ssize(logits), counting(draws), by).tokens;
    const numbers second = sample(logits, std::ssize(logits), counting(draws), by, 1).tokens;
    for (const bool by_row : {false, true}) {
      numbers pairs(vocab * vocab);
      for (std::size_t i = 0; i < draws; i += 2) {
        pairs[static_cast<std::size_t>(first[i]) * vocab +
              static_cast<std::size_t>(by_row ? first[i + 1] : second[i])] += 1;
      }
      double chi_square = 0;
      double freedom = -1;
      for (std::size_t cell = 0; cell < pairs.size(); ++cell) {
        const double expected = static_cast<double>(draws) / 2 * p[cell / vocab] * p[cell % vocab];
        if (expected == 0) CHECK(pairs[cell] == 0);
        if (expected == 0) continue;
        chi_square += std::pow(pairs[cell] - expected, 2) / expected;
        freedom += 1;
      }
      CHECK(chi_square < freedom + 4 * std::sqrt(2 * freedom));
    }
  }
}

TEST_CASE("greedy takes the first of the largest, and broken or masked rows are told apart") {
  test_executor exec = default_executor();
  const stored tokens(dtype::i64, {2});
  const stored mask(dtype::boolean, {2}, {1, 0});
  for (const double broken : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    const stored logits(dtype::f32, {2, 4}, {1, 7, 3, 7, -HUGE_VAL, broken, -HUGE_VAL, -HUGE_VAL});
    const stored untouched(dtype::i64, {2});
    CHECK_REFUSED(
        ls::argument_error,
        ls::sample_tokens(exec, logits.any(), {.tokens = untouched.any(), .greedy = true}),
        "at batch row 1");
    CHECK((on_host ? untouched.is_unwritten() : untouched.read() == numbers{1, 0}));
    ls::sample_tokens(exec, logits.any(),
                      {.mask = mask.any(), .tokens = tokens.any(), .greedy = true});
    CHECK(tokens.read() == numbers{1, 0});
    CHECK_REFUSED(ls::argument_error,
                  ls::sample_tokens(exec, logits.any(), {.tokens = tokens.any()}),
                  "row_ids is missing");
    CHECK_REFUSED(
        ls::argument_error,
        ls::sample_tokens(exec, logits.any(),
                          {.row_ids = tokens.any(), .tokens = tokens.any(), .temperature = 0}),
        "temperature is 0", "set greedy");
    CHECK_REFUSED(ls::argument_error,
                  ls::sample_tokens(exec, logits.any(),
                                    {.tokens = tokens.any(), .temperature = 0, .greedy = true}),
                  "temperature is 0", "leave it out");
  }
  const stored empty(dtype::f32, {2, 0});
  CHECK_REFUSED(ls::argument_error,
                ls::sample_tokens(exec, empty.any(), {.tokens = tokens.any(), .greedy = true}),
                "logits is (2, 0)", "at least one entry");
  const stored logits(dtype::f32, {2, 2}, {1, 2, 3, 4});
  for (const int off : {0, -1}) {
    CHECK_REFUSED(ls::argument_error,
                  ls::sample_tokens(exec, logits.any(),
                                    {.tokens = tokens.any(), .top_k = off, .greedy = true}),
                  ls::detail::text("top_k is ", off), "leave it out to keep every token");
  }
}
