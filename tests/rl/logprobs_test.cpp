#include <sys/mman.h>
#include <sys/resource.h>

#include <cfloat>
#include <cmath>
#include <functional>
#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/logprobs.hpp>
#include <memory>
#include <string>
#include <utility>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::detail::to_size;

namespace {

template <class T = float>
using logits_type = owned<T, ax::batch, ax::seq, ax::vocab>;

/// Random logits and tokens, with the reference's results.
struct scene {
  dice random;
  batch tokens;
  dtype type = random.real_type();
  int64_t vocab;
  double temperature = random.pick({1.0, 0.7, 2.5});
  numbers logits;
  numbers ids;
  numbers logprobs = numbers(tokens.mask.size());
  numbers entropy = logprobs;
  numbers logsumexp = logprobs;

  scene(int seed, int64_t largest_vocab)
      : random(seed),
        tokens(random, 2, 4),
        vocab(random.between(1, random.one_in(2) ? largest_vocab : 70)),
        ids(random.values(tokens.size(), 0, static_cast<double>(vocab), dtype::i32)) {
    const double centre = random.pick({0, 0, -100, 300});
    logits = random.values(tokens.size() * vocab, centre - 9, centre + 9, type);
    if (random.one_in(4)) std::ranges::sort(logits);  // The maximum then rises in every block.
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const bool bans_a_prefix = random.one_in(4);
      for (std::size_t j = 0; bans_a_prefix && j < target(i); ++j)
        logits[i * to_size(vocab) + j] = -HUGE_VAL;
      if (tokens.mask[i] == 0) continue;
      const reference::softmax row(row_at(i), temperature);
      logprobs[i] = row.logprobs[target(i)];
      entropy[i] = row.entropy;
      logsumexp[i] = row.logsumexp;
    }
  }

  [[nodiscard]] std::size_t target(std::size_t token) const {
    return static_cast<std::size_t>(ids[token]);
  }
  [[nodiscard]] numbers row_at(std::size_t token) const {
    return reference::row_of(logits, static_cast<int64_t>(token), vocab);
  }
};

/// One row: its log-prob, its entropy, and the gradient of g * logprob + h * entropy.
template <class T = float>
numbers results_of(const numbers& row, int token, double g = 0, double h = 0,
                   double temperature = 1) {
  test_executor exec = default_executor();
  auto logits = filled(logits_type<T>(1, 1, row.size()), row);
  const auto ids = rows_of<int>(1, {static_cast<double>(token)});
  const auto of_logprob = rows_of(1, {g});
  const auto of_entropy = rows_of(1, {h});
  per_token<> logprobs(1, 1);
  per_token<> entropy(1, 1);
  per_token<double> logsumexp(1, 1);
  ls::token_logprobs(exec, logits,
                     {.tokens = ids,
                      .logprobs = logprobs,
                      .entropy = entropy,
                      .logsumexp = logsumexp,
                      .temperature = temperature});
  numbers results = {logprobs(0, 0), entropy(0, 0)};
  if (g == 0 && h == 0) return results;
  ls::token_logprobs_grad(exec, logits,
                          {.tokens = ids,
                           .grad_logprobs = of_logprob,
                           .grad_entropy = of_entropy,
                           .saved_logsumexp = logsumexp,
                           .saved_entropy = entropy,
                           .grad = logits,
                           .temperature = temperature});
  results.insert(results.end(), logits.begin(), logits.end());
  return results;
}

}  // namespace

TEST_CASE("log-probs and entropy match the reference, with the same bits in any layout") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    scene s(seed, 7000);
    std::vector<numbers> results;
    for (int layout = 0; layout < 2; ++layout) {
      const auto& logprobs = s.tokens.output();
      const auto& entropy = s.tokens.output();
      const auto& logsumexp = s.tokens.output(dtype::f64);
      ls::token_logprobs(exec, s.tokens.input(s.logits, s.type, s.vocab),
                         {.tokens = s.tokens.input(s.ids, s.random.index_type()),
                          .mask = s.tokens.mask_operand(),
                          .logprobs = logprobs,
                          .entropy = entropy,
                          .logsumexp = logsumexp,
                          .temperature = s.temperature,
                          .refuse_non_finite = layout == 1});
      CHECK_CLOSE(logprobs.read(), s.logprobs, 5e-7);
      CHECK_CLOSE(entropy.read(), s.entropy, 5e-7);
      CHECK_CLOSE(logsumexp.read(), s.logsumexp, 5e-7);
      results.push_back(logsumexp.read());
    }
    CHECK(results[0] == results[1]);
  }
}

TEST_CASE("the gradient matches finite differences, whether saved, recomputed or in place") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    scene s(seed, 150);
    const numbers g = s.random.values(s.tokens.size(), -2, 2, dtype::bf16);
    const numbers h = s.random.values(s.tokens.size(), -2, 2);
    numbers expected;
    for (std::size_t i = 0; i < s.ids.size(); ++i) {
      const numbers slopes = reference::gradient(
          [&](const numbers& logits) {
            const reference::softmax row(logits, s.temperature);
            return s.tokens.mask[i] * (g[i] * row.logprobs[s.target(i)] + h[i] * row.entropy);
          },
          s.row_at(i), 1e-4);
      expected.insert(expected.end(), slopes.begin(), slopes.end());
    }
    const auto& logits = s.tokens.input(s.logits, s.type, s.vocab);
    const auto& grad = s.tokens.output(s.type, s.vocab);
    const auto& entropy = s.tokens.output();
    ls::token_logprobs_grad_args<test_space> args{.tokens = s.tokens.input(s.ids, dtype::i64),
                                                  .mask = s.tokens.mask_operand(),
                                                  .grad_logprobs = s.tokens.input(g, dtype::bf16),
                                                  .grad_entropy = s.tokens.input(h),
                                                  .grad = grad,
                                                  .entropy = entropy,
                                                  .temperature = s.temperature};
    ls::token_logprobs_grad(exec, logits, args);
    CHECK_CLOSE(grad.read(), expected,
                s.type == dtype::f32   ? 2e-6
                : s.type == dtype::f16 ? 0x1p-11
                                       : 0x1p-8);
    CHECK_CLOSE(entropy.read(), s.entropy);

    const auto& logsumexp = s.tokens.output(dtype::f64);
    ls::token_logprobs(exec, logits,
                       {.tokens = args.tokens,
                        .mask = args.mask,
                        .logprobs = s.tokens.output(),
                        .logsumexp = logsumexp,
                        .temperature = s.temperature});
    ls::token_logprobs_grad(exec, logits,
                            {.tokens = args.tokens,
                             .mask = args.mask,
                             .grad_logprobs = args.grad_logprobs,
                             .grad_entropy = args.grad_entropy,
                             .saved_logsumexp = logsumexp,
                             .saved_entropy = entropy,
                             .grad = logits,
                             .temperature = s.temperature});
    // With nothing saved, the CPU reuses the exponentials of a 16-bit row.
    CHECK_CLOSE(logits.read(), grad.read(), s.type == dtype::f32 || !on_host ? 0 : 0x1p-7);
  }
}

TEST_CASE_TEMPLATE("a row whose maximum keeps rising has its gradient at any address", T, ls::bf16,
                   ls::f16) {
  test_executor exec = default_executor();
  const int64_t vocab = 9001;  // Odd, so that each row starts elsewhere in a cache line.
  const int64_t rows = on_host ? 33 : 2;
  dice random(3);
  numbers row = random.values(vocab, -1, 1, ls::dtype_of<T>);
  for (std::size_t j = 0; j < row.size(); ++j) {
    const double rise = j < 2100 ? -200 : j > 8900 ? 0 : static_cast<double>(j) / 1500;
    row[j] = j % 97 == 5 ? -HUGE_VAL : static_cast<float>(T(static_cast<float>(row[j] + rise)));
  }
  numbers all;
  for (int64_t i = 0; i < rows; ++i) all.insert(all.end(), row.begin(), row.end());
  auto logits = filled(logits_type<T>(1, rows, vocab), all);
  const per_token<int> ids(1, rows);
  const auto incoming = rows_of(1, numbers(to_size(rows), 4096));
  ls::token_logprobs_grad(
      exec, logits,
      {.tokens = ids, .grad_logprobs = incoming, .grad_entropy = incoming, .grad = logits});
  const reference::softmax exact(row, 1);
  const numbers expected = reference::each(row.size(), [&](std::size_t j) {
    const double p = std::exp(exact.logprobs[j]);
    return 4096 * ((j == 0 ? 1 : 0) - p - (p == 0 ? 0 : p * (exact.logprobs[j] + exact.entropy)));
  });
  const numbers got = values_of(logits);
  const numbers first(got.begin(), got.begin() + vocab);
  CHECK_CLOSE(first, expected, 0x1p-8);
  CHECK(first[5] == 0);
  for (int64_t i = 1; i < rows; ++i)
    CHECK(std::equal(first.begin(), first.end(), got.begin() + i * vocab));
}

TEST_CASE("hard rows match the reference, with the same bits at every SIMD level") {
  dice random(11);
  const int64_t vocab = on_host ? 20011 : 4211;
  const auto end = static_cast<double>(vocab);
  const double late = end - 1000;
  const auto noise = [&] { return random.uniform(-3, 3) + random.uniform(-3, 3); };
  // Each gives the logit of a column. The CPU's sums start relative to the first columns' maximum.
  const std::pair<std::string, std::function<double(double)>> kinds[] = {
      {"flat", [&](double) { return noise() / 300; }},
      {"wide", [&](double) { return 20 * noise(); }},
      {"shifted", [&](double) { return noise() - 110; }},
      {"ascending", [&](double j) { return 12 * j / end; }},
      {"steep", [&](double j) { return j / 16; }},
      {"descending", [&](double j) { return -j / 100; }},
      {"stairs", [&](double j) { return 2 * std::floor(j / 4096); }},
      {"mostly -inf", [&](double) { return random.one_in(50) ? noise() : -HUGE_VAL; }},
      {"-inf, then finite", [&](double j) { return j < late ? -HUGE_VAL : noise(); }},
      {"two close peaks", [&](double j) { return j == 7      ? 20
                                                 : j == late ? 21.875
                                                             : noise(); }},
      {"late peak", [&](double j) { return j == late ? 18 : noise(); }},
      {"peak past exp's range", [&](double j) { return j == late ? 184 : noise(); }},
      {"peak in the last column", [&](double j) { return j == end - 1 ? 6e4 : noise(); }},
      {"subnormal", [&](double) { return 1e-40 * noise(); }}};
  for (const auto& kind : kinds) {
    CAPTURE(kind.first);
    const numbers drawn = reference::each(
        to_size(vocab), [&](std::size_t j) { return kind.second(static_cast<double>(j)); });
    for (const dtype type : {dtype::f32, dtype::bf16, dtype::f16}) {
      const double temperature = random.pick({1.0, 1.0, 0.7, 0.05, 30.0});
      CAPTURE(temperature);
      const stored logits(type, {1, 1, vocab}, drawn);
      const numbers row = logits.read();
      const auto target = to_size(std::ranges::max_element(row) - row.begin());
      const auto ids = rows_of<int>(1, {static_cast<double>(target)});
      const auto ones = rows_of(1, {1});
      const auto results_on = [&](test_executor exec) {
        const stored grad(type, {1, 1, vocab});
        per_token<> logprobs(1, 1);
        per_token<> entropy(1, 1);
        ls::token_logprobs_grad(exec, logits.any(),
                                {.tokens = ids,
                                 .grad_logprobs = ones,
                                 .grad_entropy = ones,
                                 .grad = grad.any(),
                                 .logprobs = logprobs,
                                 .entropy = entropy,
                                 .temperature = temperature});
        return std::pair(numbers{logprobs(0, 0), entropy(0, 0)}, grad.read());
      };
      const auto got = results_on(default_executor());
      const reference::softmax exact(row, temperature);
      CHECK_CLOSE(got.first, {exact.logprobs[target], exact.entropy}, 5e-7);
      CHECK(got.first[0] <= 0);
      const numbers slopes = reference::each(row.size(), [&](std::size_t j) {
        const double p = std::exp(exact.logprobs[j]);
        const double from_entropy = p == 0 ? 0 : p * (exact.logprobs[j] + exact.entropy);
        return ((j == target ? 1 : 0) - p - from_entropy) / temperature;
      });
      CHECK_CLOSE(got.second, slopes, type == dtype::f32 ? 2e-6 / temperature : 0x1p-8);
#if !defined(LOCKSTEP_TEST_ON_CUDA)
      CHECK(got == results_on(test_executor({.threads = 1, .simd = ls::simd_level::baseline})));
#endif
    }
  }
}

TEST_CASE_TEMPLATE("a gradient larger than the cache is streamed, on several threads", T, float,
                   ls::bf16, ls::f16) {
  test_executor exec = executor_with_threads(3);
  const int64_t rows = 340 / int64_t{sizeof(T)};
  const int64_t vocab = 50257;
  dice random(7);
  const numbers row = random.values(vocab, -8, 8, ls::dtype_of<T>);
  const auto one = filled(logits_type<T>(1, 1, vocab), row);
  const auto repeated = borrowed<const T, ax::batch, ax::seq, ax::vocab>::strided(
      one.data(), {1, rows, vocab}, {0, 0, 1});
  const per_token<int> ids(1, rows);
  const auto ones = rows_of(1, numbers(to_size(rows), 1));
  logits_type<T> grad(1, rows, vocab);
  ls::token_logprobs_grad(exec, repeated, {.tokens = ids, .grad_logprobs = ones, .grad = grad});
  const numbers alone = results_of<T>(row, 0, 1);
  CHECK_CLOSE(alone[0], reference::softmax(row, 1).logprobs[0], 1e-7);
  int64_t wrong = 0;
  for (int64_t i = 0; i < grad.size(); ++i) {
    const double wanted =
        i < vocab ? alone[to_size(2 + i)] : static_cast<double>(grad.data()[i - vocab]);
    const double slack = i < vocab && sizeof(T) == 2 ? 0x1p-7 * std::abs(wanted) + 0x1p-24 : 0;
    wrong += !(std::abs(static_cast<double>(grad.data()[i]) - wanted) <= slack);
  }
  CHECK(wrong == 0);
}

TEST_CASE("an ignored label gives 0 and no gradient; any other stray label is an error") {
  test_executor exec = default_executor();
  const auto logits = filled(logits_type<>(1, 3, 3), {1, 2, 3, 0, 0, 0, 2, 0, -1});
  auto labels = rows_of<int64_t>(1, {2, -100, 0});
  const stored logprobs(dtype::f32, {1, 3});
  const auto score = [&] {
    ls::token_logprobs(exec, logits,
                       {.tokens = labels, .logprobs = logprobs.any(), .ignore_index = -100});
  };
  for (const int stray : {-1, 3}) {
    labels(0, 2) = stray;
    CHECK(thrown_by<ls::index_error>(score).value == stray);
  }
  CHECK(logprobs.is_unwritten() == on_host);
  labels(0, 2) = 0;
  score();
  CHECK_CLOSE(logprobs.read(), {-0.407605964, 0, -0.169846020}, 2e-7);
  const stored grad(dtype::f32, {1, 3, 3});
  const auto ones = rows_of(1, {1, 1, 1});
  ls::token_logprobs_grad(
      exec, logits,
      {.tokens = labels, .grad_logprobs = ones, .grad = grad.any(), .ignore_index = -100});
  CHECK(reference::row_of(grad.read(), 1, 3) == numbers{0, 0, 0});

  // The mean is over the 2 labels that count, which a mask must tell the loss.
  const auto labelled = rows_of<bool>(1, {1, 0, 1});
  ls::loss_stats stats(exec);
  ls::aggregate_loss(exec, {.losses = logprobs.any(),
                            .mask = labelled,
                            .normalizer = ls::count_tokens(exec, ls::local, {.mask = labelled}),
                            .stats = stats});
  const ls::loss_summary mean = ls::reduce_stats(exec, ls::local, stats);
  CHECK(mean.tokens == 2);
  CHECK_CLOSE(mean.loss, -0.288725992, 2e-7);
}

TEST_CASE("banned tokens have no probability, entropy or gradient") {
  const numbers row = {1, -HUGE_VAL, 0, -HUGE_VAL};
  const numbers got = results_of(row, 0, 0, 1);
  CHECK_CLOSE(got, {-0.313261688, 0.582203109, -0.196611933, 0, 0.196611933, 0}, 2e-7);
  CHECK((got[3] == 0 && got[5] == 0));
  CHECK_CLOSE(results_of(row, 1, 1, 1), {-HUGE_VAL, 0.582203109, -0.927670512, 1, -0.072329488, 0});
  CHECK(results_of({-HUGE_VAL, 5}, 1, 1, 1) == numbers{0, 0, 0, 0});
}

TEST_CASE("logits at the ends of float's range") {
  CHECK_CLOSE(results_of({-FLT_MAX, -FLT_MAX}, 0, 1, 0, 0.7),
              {-std::log(2), std::log(2), 0.5 / 0.7, -0.5 / 0.7});
  CHECK_CLOSE(results_of({FLT_MAX, -FLT_MAX, 0}, 0, 1, 1), {0, 0, 0, 0, 0});
}

TEST_CASE("bf16 logits are scored in float, at the sampler's temperature") {
  CHECK_CLOSE(results_of<ls::bf16>({20, 19.5, 18, 12}, 0)[0], -0.555149489, 2e-7);
  CHECK_CLOSE(results_of<ls::bf16>({20, 19.5, 18, 12}, 0, 0, 0, 0.7)[0], -0.436307978, 2e-7);
  CHECK_REFUSED(ls::argument_error, results_of({1, 2}, 0, 0, 0, 0), "temperature is 0");
}

TEST_CASE("a broken row gives NaN, or on request an error that names it") {
  test_executor exec = default_executor();
  for (const double poison : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    for (const std::size_t at : {1U, 2500U, 4999U}) {
      numbers row(5000, poison == -HUGE_VAL ? poison : 1);
      row[at] = poison;
      const numbers got = results_of(row, 0, 1);
      CHECK((std::isnan(got[0]) && std::isnan(got[1]) && std::isnan(got[2])));
    }
  }
  const auto logits = filled(logits_type<>(1, 2, 2), {1, 2, 3, std::nan("")});
  const per_token<int> ids(1, 2);
  const stored out(dtype::f32, {1, 2});
  CHECK_REFUSED(
      ls::argument_error,
      ls::token_logprobs(exec, logits,
                         {.tokens = ids, .logprobs = out.any(), .refuse_non_finite = true}),
      "batch row 0, column 1");
  CHECK(out.is_unwritten() == on_host);
}

TEST_CASE("an incoming NaN of any payload reaches a bf16 gradient") {
  const numbers got = results_of<ls::bf16>(numbers(100, 1), 0, std::bit_cast<double>(INT64_MAX));
  CHECK(std::all_of(got.begin() + 2, got.end(), [](double value) { return std::isnan(value); }));
}

TEST_CASE("a gradient call that lacks something says what") {
  test_executor exec = default_executor();
  logits_type<> logits(1, 1, 4);
  logits_type<ls::bf16> narrow(1, 1, 4);
  logits_type<> fewer(1, 1, 3);
  const per_token<int> ids(1, 1);
  const per_token<> g(1, 1);
  const per_token<double> saved(1, 1);
  const auto run = [&](const ls::token_logprobs_grad_args<test_space>& args) {
    ls::token_logprobs_grad(exec, logits, args);
  };
  CHECK_REFUSED(ls::argument_error, run({.tokens = ids, .grad = logits}),
                "grad_logprobs is missing");
  CHECK_REFUSED(ls::argument_error, run({.tokens = ids, .grad_logprobs = g, .grad = narrow}),
                "grad is bf16");
  CHECK_REFUSED(ls::shape_error, run({.tokens = ids, .grad_logprobs = g, .grad = fewer}),
                "vocab=3");
  CHECK_REFUSED(ls::argument_error,
                run({.tokens = ids, .grad_entropy = g, .saved_logsumexp = saved, .grad = logits}),
                "saved_entropy");
}

#if !defined(LOCKSTEP_TEST_ON_CUDA)
namespace {

/// Zeros that cost no memory until they are written.
std::shared_ptr<void> untouched_memory(int64_t bytes) {
  void* const address = ::mmap(nullptr, to_size(bytes), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(address != MAP_FAILED);
  return {address, [bytes](void* mapped) { ::munmap(mapped, to_size(bytes)); }};
}

}  // namespace

TEST_CASE("rows past element 2^31 are found, and masked rows are never read") {
  test_executor exec = default_executor();
  const int64_t vocab = 131072;
  const auto memory = untouched_memory(int64_t{5} * 4096 * vocab * 2);
  const borrowed<ls::bf16, ax::batch, ax::seq, ax::vocab> logits(
      static_cast<ls::bf16*>(memory.get()), 5, 4096, vocab);
  per_token<int> ids(5, 4096);
  per_token<bool> mask(5, 4096);
  per_token<> logprobs(5, 4096);
  logits(4, 4095, 77) = 10;
  ids(4, 4095) = 77;
  mask(0, 0) = mask(4, 0) = mask(4, 4095) = true;
  REQUIRE(::mprotect(&logits(1, 0, 0), to_size(3 * 4096 * vocab * 2), PROT_NONE) == 0);
  ls::token_logprobs(exec, logits, {.tokens = ids, .mask = mask, .logprobs = logprobs});
  CHECK_CLOSE({logprobs(0, 0), logprobs(4, 0), logprobs(4, 4095), logprobs(2, 2)},
              {-11.783502070, -11.783502070, -1.938830029, 0}, 1e-6);
}

TEST_CASE("no memory is taken in proportion to tokens times vocabulary") {
  CHECK_NOTHROW(ls::run_processes(1, [](ls::communicator&) {
    const auto peak_kib = [] {
      rusage usage = {};
      ::getrusage(RUSAGE_SELF, &usage);
      return usage.ru_maxrss;
    };
    test_executor exec = default_executor();
    logits_type<ls::bf16> logits(2, 512, 131072);  // 256 MiB
    std::ranges::fill(logits, ls::bf16(1));
    const per_token<int> ids(2, 512);
    per_token<> logprobs(2, 512);
    per_token<> entropy(2, 512);
    const auto before = peak_kib();
    ls::token_logprobs(exec, logits, {.tokens = ids, .logprobs = logprobs, .entropy = entropy});
    ls::token_logprobs_grad(exec, logits,
                            {.tokens = ids, .grad_logprobs = entropy, .grad = logits});
    EXPECT(peak_kib() - before < 16 * 1024 &&
           exec.workspace_bytes() <= int64_t{5} * 131072 * exec.threads());
    EXPECT(first_difference({logprobs(1, 511), entropy(1, 511)}, {-11.783502070, 11.783502070}) ==
           no_difference);
  }));
}
#endif
