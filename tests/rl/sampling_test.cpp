#include <lockstep/core/detail/philox.hpp>
#include <lockstep/rl/sample_tokens.hpp>
#include <numeric>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

std::vector<std::size_t> ascending_order(const numbers& logits) {
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t j) { return std::pair(logits[j], j); });
  return order;
}

struct filters {
  double temperature = 1;
  int64_t top_k = INT32_MAX;
  double top_p = 1;
  double min_p = 0;

  /// By sorting, as the filters are defined.
  [[nodiscard]] numbers probabilities(numbers logits) const {
    const std::vector<std::size_t> order = ascending_order(logits);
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

  /// How many of the largest logits stay, if top-p is `margin` times as high.
  [[nodiscard]] int64_t count_kept(const numbers& logits, const std::vector<std::size_t>& order,
                                   double margin) const {
    numbers weights;
    double last = 0;
    for (auto j = order.rbegin(); j != order.rend() && std::isfinite(logits[*j]); ++j) {
      if (std::ssize(weights) >= top_k && logits[*j] < last) break;
      last = logits[*j];
      weights.push_back(std::exp((last - logits[order.back()]) / temperature));
    }
    double wanted = top_p < 1 ? top_p * margin * reference::sum(weights) : HUGE_VAL;
    std::size_t count = 0;
    while (count < weights.size() && wanted > 0 && weights[count] >= min_p)
      wanted -= weights[count++];
    return static_cast<int64_t>(count);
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
  const stored kept(random.index_type(), {repeats ? 0 : rows, vocab}, {}, &random);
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
                     .min_p = by.min_p,
                     .kept = ls::any_rows{kept.any(), {}, !repeats}});
  samples got{tokens.read(), logprobs.read(), filtered.read(), probabilities.read()};
  // The kept set is that of the tokens with any probability.
  numbers likely;
  for (std::size_t at = 0; at < got.probabilities.size(); ++at) {
    if (got.probabilities[at] > 0) likely.push_back(static_cast<double>(at % to_size(vocab)));
    if ((at + 1) % to_size(vocab) == 0) likely.resize(at + 1, -1);
  }
  CHECK((kept.read() == likely && kept.guards_are_intact()));
  return got;
}

numbers counting(std::size_t count) {
  return reference::each(count, [](std::size_t i) { return i; });
}

double uniform_for(int64_t id, int step) {
  return 0x1p-64 *
         static_cast<double>(ls::detail::philox(static_cast<uint64_t>(id),
                                                static_cast<uint64_t>(step), 0xfeedfacecafebeefU));
}

constexpr int row_kinds = 9;

numbers row_of_kind(int kind, int64_t vocab, dtype type, dice& random) {
  const auto between = [&](double low, double high) {
    return random.values(vocab, low, high, type);
  };
  const auto mostly = [&](double banned) {
    numbers logits = between(-3, 3);
    for (double& logit : logits) logit = random.one_in(200) ? logit : banned;
    logits.back() = 1;
    return logits;
  };
  // More ties than a device lists, and both zeros.
  if (kind == 0)
    return reference::each(to_size(vocab),
                           [&](std::size_t) { return random.pick({0.0, -0.0, -1.0}); });
  if (kind == 1) return between(-6, 6);
  if (kind == 2) return between(-1e-3, 1e-3);
  if (kind == 3) return between(1000, 1008);
  if (kind == 4) return between(-6e4, 6e4);
  if (kind == 5) return mostly(-HUGE_VAL);
  if (kind == 6) return mostly(type == dtype::f16 ? -65504 : -0x1.fep127);
  numbers logits = between(-20, 10);
  kind == 7 ? std::ranges::sort(logits) : std::ranges::sort(logits, std::greater{});
  return logits;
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
      double left = uniform_for(row == 0 ? -5 : int64_t{1} << 50, seed);
      std::size_t token = 0;
      while (left >= p[token]) left -= p[token++];
      CHECK(got.tokens[row] == static_cast<double>(token));
      CHECK_CLOSE(got.filtered_logprobs[row], std::log(p[token]));
      CHECK_CLOSE(got.logprobs[row],
                  reference::softmax(of(logits), by.temperature).logprobs[token]);
    }
  }
}

TEST_CASE("long rows of every kind keep what a sort keeps, and draw by the rule") {
  for (int seed = 0; seed < (on_host ? 3 : 1) * row_kinds; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int64_t vocab = seed % row_kinds == 0 ? 40'001 : random.between(1020, 6000);
    const dtype type = random.real_type();
    const numbers logits = row_of_kind(seed % row_kinds, vocab, type, random);
    const std::vector<std::size_t> order = ascending_order(logits);
    const double temperature = random.pick({1e-3, 0.7, 1.0, 1.0, 50.0});
    const auto top_k = random.pick<int64_t>({2, 50, vocab / 2, vocab - 1});
    const double top_p = random.pick({0.013, 0.5, 0.9, 0.9991});
    for (const filters& by :
         {filters{temperature}, filters{temperature, top_k}, filters{temperature, vocab, top_p},
          filters{temperature, top_k, top_p, random.pick({0.0, 0.0, 0.31})},
          filters{temperature, 30, top_p, random.pick({0.0, 0.31})},
          filters{temperature, vocab, 1, random.pick({0.011, 1.0})},
          filters{temperature, 30, 1, random.pick({0.0, 0.9})}}) {
      CAPTURE(ls::detail::text(by.temperature, " ", by.top_k, " ", by.top_p, " ", by.min_p));
      const samples got = sample(logits, vocab, {5}, by, seed, type);
      const auto kept = std::ranges::count_if(got.probabilities, [](double p) { return p > 0; });
      CHECK(kept >= by.count_kept(logits, order, 1 - 1e-6));
      CHECK(kept <= by.count_kept(logits, order, 1 + 1e-6));
      numbers left = logits;
      for (int64_t at = 0; at < vocab - kept; ++at) left[order[to_size(at)]] = -HUGE_VAL;
      CHECK(reference::each(left.size(), [&](std::size_t j) { return got.probabilities[j] > 0; }) ==
            reference::each(left.size(), [&](std::size_t j) { return std::isfinite(left[j]); }));
      const numbers logprobs = reference::softmax(left, temperature).logprobs;
      const auto token = static_cast<std::size_t>(got.tokens[0]);
      CHECK_CLOSE(got.filtered_logprobs[0], logprobs[token]);
      CHECK_CLOSE(got.logprobs[0], reference::softmax(logits, temperature).logprobs[token]);
      double beyond = uniform_for(5, seed);
      for (std::size_t j = 0; j < token; ++j) beyond -= std::exp(logprobs[j]);
      CHECK((beyond > -1e-6 && beyond < std::exp(logprobs[token]) + 1e-6));
    }
  }
}

TEST_CASE("a long row's bits depend on neither its address nor its batch") {
  test_executor exec = default_executor();
  constexpr int64_t vocab = 3001;
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
    dice random(1);
    const numbers row = row_of_kind(1, vocab, type, random);
    const auto results = [&](int64_t rows, dice* scramble) {
      numbers all = random.values((rows - 1) * vocab, -9, 9, type);
      all.insert(all.end(), row.begin(), row.end());
      const stored logits(type, {rows, vocab}, all, scramble);
      const stored ids(dtype::i64, {rows}, numbers(to_size(rows), 3));
      const stored scores(dtype::f32, {rows});
      const stored filtered(dtype::f32, {rows});
      ls::sample_tokens(exec, logits.any(),
                        {ids.any(),
                         {},
                         ids.any(),
                         scores.any(),
                         filtered.any(),
                         logits.any(),
                         1,
                         0,
                         {},
                         1,
                         2000,
                         0.95});
      CHECK(logits.guards_are_intact());
      numbers seen = reference::row_of(logits.read(), rows - 1, vocab);
      for (const stored* each : {&ids, &scores, &filtered}) seen.push_back(each->read().back());
      return seen;
    };
    const numbers alone = results(1, nullptr);
    for (const int64_t rows : {2, 3}) CHECK(results(rows, &random) == alone);
  }
}

TEST_CASE("more rows than a device's workspace takes at once") {
  const numbers logits = dice(0).values(16384, -9, 9);
  const filters by{.min_p = 0.5};
  const numbers all = sample(logits, 16384, counting(330), by).tokens;
  CHECK(sample(logits, 16384, {0, 328, 329}, by).tokens == numbers{all[0], all[328], all[329]});
}

TEST_CASE("greedy and the check see every tile of a long row") {
  test_executor exec = default_executor();
  const stored tokens(dtype::i64, {1});
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
    numbers logits(5000, -HUGE_VAL);
    logits[2047] = logits[2048] = logits[4999] = -3;
    const auto run = [&] {
      const stored given(type, {1, 5000}, logits);
      ls::sample_tokens(exec, given.any(), {.tokens = tokens.any(), .greedy = true});
    };
    run();
    CHECK(tokens.read() == numbers{2047});
    for (const double broken : {std::nan(""), HUGE_VAL}) {
      logits[3333] = broken;
      CHECK_REFUSED(ls::argument_error, run(), "at batch row 0");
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
  CHECK_REFUSED(
      ls::argument_error,
      ls::sample_tokens(exec, logits.any(), {.tokens = tokens.any(), .top_k = -2, .greedy = true}),
      "top_k is -2", "0 or -1 to keep every token");
}

TEST_CASE("a top-k of 0 or -1 keeps every token") {
  for (const int off : {0, -1}) {
    CHECK_CLOSE(sample({1, 0, -1}, 3, {0}, {.top_k = off}).probabilities,
                {0.665240956, 0.244728471, 0.090030573});
  }
}

TEST_CASE("a kept set that does not fit is refused, or else left empty") {
  test_executor exec = default_executor();
  const stored logits(dtype::f32, {3, 4}, {1, 2, 3, 4, 5, 5, 0, 5, 1, 1, 1, 1});
  const stored mask(dtype::boolean, {3}, {1, 1, 0});
  const stored ids(dtype::i32, {3}, {0, 1, 2});
  const stored tokens(dtype::i32, {3});
  const stored kept(dtype::i32, {3, 2});
  const stored counts(dtype::i32, {3});
  ls::sample_tokens_args<test_space> args{.row_ids = ids.any(),
                                          .mask = mask.any(),
                                          .tokens = tokens.any(),
                                          .top_k = 2,
                                          .kept = kept.any(),
                                          .kept_counts = counts.any()};
  CHECK_REFUSED(ls::argument_error, ls::sample_tokens(exec, logits.any(), args),
                "kept is 2 wide, but batch row 1 keeps 3 tokens");
  CHECK((!on_host || (kept.is_unwritten() && tokens.is_unwritten())));
  args.refuse_overflow = false;
  ls::sample_tokens(exec, logits.any(), args);
  CHECK(kept.read() == numbers{2, 3, -1, -1, -1, -1});
  CHECK(counts.read() == numbers{2, 3, 0});
  args.greedy = true;
  ls::sample_tokens(exec, logits.any(), args);
  CHECK(kept.read() == numbers{3, -1, 0, -1, -1, -1});
}

TEST_CASE("a repetition penalty gives the known answer, and needs the earlier tokens") {
  test_executor exec = default_executor();
  const stored logits(dtype::f32, {1, 4}, {2, -1, 1.5, 0.5});
  const stored ids(dtype::i32, {1}, {0});
  const stored tokens(dtype::i32, {1});
  const stored two_rows(dtype::i32, {2, 1}, {0, 1});
  const stored seen(dtype::u16, {1, 3}, {0, 1, 0});
  ls::sample_tokens_args<test_space> args{.row_ids = ids.any(),
                                          .tokens = tokens.any(),
                                          .probabilities = logits.any(),
                                          .repetition_penalty = 1.5};
  const auto run = [&] { ls::sample_tokens(exec, logits.any(), args); };
  CHECK_REFUSED(ls::argument_error, run(), "output_tokens is missing");
  args.prompt_tokens = two_rows.any();
  CHECK_REFUSED(ls::shape_error, run(), "prompt_tokens is 2 rows");
  args.prompt_tokens = seen.any();
  run();
  CHECK_CLOSE(logits.read(), {0.373863209, 0.021989315, 0.441667195, 0.162480281});
  args.presence_penalty = 1;
  CHECK_REFUSED(ls::argument_error, run(), "output_tokens is missing");
  args.repetition_penalty = 0;
  CHECK_REFUSED(ls::argument_error, run(), "repetition_penalty is 0");
}

TEST_CASE("with a penalty, a finished row gets zeros whatever the workspace held") {
  test_executor exec = default_executor();
  const auto draw = [&](const numbers& live, int64_t vocab) {
    const int64_t rows = std::ssize(live);
    const stored logits(dtype::f32, {rows, vocab}, numbers(to_size(rows * vocab), 1.5));
    const stored mask(dtype::boolean, {rows}, live);
    const stored seen(dtype::i32, {rows, 1}, numbers(live.size(), 0));
    const stored tokens(dtype::i64, {rows});
    const stored logprobs(dtype::f32, {rows});
    ls::sample_tokens(exec, logits.any(),
                      {.mask = mask.any(),
                       .tokens = tokens.any(),
                       .logprobs = logprobs.any(),
                       .greedy = true,
                       .output_tokens = seen.any(),
                       .repetition_penalty = 2});
    return logprobs.read();
  };
  // These leave their copies of the logits where the next call keeps its rows' results.
  for (int call = 0; call < 2; ++call) CHECK_CLOSE(draw({1}, 4096), {-std::log(4096)});
  numbers live(64, 0);
  live[1] = 1;
  CHECK_CLOSE(draw(live, 4),
              reference::each(64, [&](std::size_t row) { return live[row] * -std::log(4); }));
}

TEST_CASE("penalties come before the filters, and only repetition looks at the prompt") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 60 : 8); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int64_t vocab = seed % 8 == 0 ? 9000 : random.between(1, 30);
    const dtype type = random.real_type();
    const numbers logits = random.values(2 * vocab, -4, 4, type);
    const double repetition = random.pick({1.0, 0.5, 2.0});
    const double frequency = random.pick({0.0, 0.25, -0.125});
    const double presence = random.pick({0.0, 0.5});
    const auto earlier = [&](int64_t length) {
      return batch(random, 2, length, random.values(2 * length, 0.7, 1.99, dtype::i32));
    };
    batch prompts = earlier(random.between(0, 9));
    batch outputs = earlier(random.between(0, 50));
    // Some lie outside the vocabulary, on either side.
    const auto draw_ids = [&](const batch& of) {
      return random.values(of.size(), static_cast<double>(vocab) - 33,
                           static_cast<double>(vocab) + 3, dtype::i32);
    };
    const numbers prompt_ids = draw_ids(prompts);
    const numbers output_ids = draw_ids(outputs);
    const stored given(type, {2, vocab}, logits, &random);
    const stored ids(dtype::i32, {2}, {0, 1});
    const stored tokens(dtype::i64, {2});
    const stored logprobs(dtype::f32, {2});
    const stored probabilities(dtype::f32, {2, vocab});
    const filters by{0.7, 5};
    ls::sample_tokens(exec, given.any(),
                      {.row_ids = ids.any(),
                       .tokens = tokens.any(),
                       .logprobs = logprobs.any(),
                       .probabilities = probabilities.any(),
                       .temperature = by.temperature,
                       .top_k = by.top_k,
                       .prompt_tokens = prompts.input(prompt_ids, dtype::i64),
                       .prompt_mask = prompts.mask_operand(),
                       .output_tokens = outputs.input(output_ids, dtype::i32),
                       .output_mask = outputs.mask_operand(),
                       .repetition_penalty = repetition,
                       .frequency_penalty = frequency,
                       .presence_penalty = presence});
    for (int64_t row = 0; row < 2; ++row) {
      const auto live = [&](const numbers& all, const batch& of) {
        return reference::live_values(reference::row_of(all, row, of.width),
                                      reference::row_of(of.mask, row, of.width));
      };
      const numbers prompt = live(prompt_ids, prompts);
      const numbers output = live(output_ids, outputs);
      const numbers own = reference::row_of(logits, row, vocab);
      const numbers penalised = reference::each(own.size(), [&](std::size_t j) {
        const auto times = static_cast<double>(std::ranges::count(output, static_cast<double>(j)));
        const bool is_seen = times > 0 || std::ranges::count(prompt, static_cast<double>(j)) > 0;
        const double z = !is_seen ? own[j] : own[j] < 0 ? own[j] * repetition : own[j] / repetition;
        return z - frequency * times - (times > 0 ? presence : 0);
      });
      CHECK_CLOSE(reference::row_of(probabilities.read(), row, vocab), by.probabilities(penalised));
      const auto token = static_cast<std::size_t>(tokens.read()[to_size(row)]);
      CHECK_CLOSE(logprobs.read()[to_size(row)], reference::softmax(own, 0.7).logprobs[token]);
    }
  }
}
