#include <lockstep/rl/whiten.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

namespace {

numbers whitened(const numbers& values, const numbers& mask,
                 const ls::whiten_args<test_space>& args) {
  const numbers live = reference::live_values(values, mask);
  const double mean = reference::mean(live);
  const double variance =
      std::max<double>(reference::variance(live, args.unbiased), args.variance_floor);
  return reference::each(values.size(), [&](std::size_t i) {
    return mask[i] *
           ((values[i] - mean) / std::sqrt(variance + args.eps) + (args.keep_mean ? mean : 0));
  });
}

numbers whiten_row(const numbers& values, const numbers& live, double eps = 1e-8) {
  test_executor exec = default_executor();
  auto row = rows_of(1, values);
  const auto mask = rows_of<bool>(1, live);
  ls::whiten(exec, ls::local, {.values = row, .mask = mask, .out = row, .eps = eps});
  return values_of(row);
}

}  // namespace

TEST_CASE("whitening and moments match two passes in double, however large the mean") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 5, 2500);
    const ls::dtype type = random.real_type();
    const double centre = type == ls::dtype::f32 ? random.pick({0.0, 4096.0, -3e6}) : 0;
    numbers values = random.values(tokens.size(), centre - 2, centre + 2, type);
    if (!values.empty() && random.one_in(3))
      values[0] = 8192;  // An outlier where the pivot is taken.
    const auto& out = tokens.output();
    const ls::whiten_args<test_space> args{.values = tokens.input(values, type),
                                           .mask = tokens.mask_operand(),
                                           .out = out,
                                           .variance_floor = random.pick({0, 0, 9}),
                                           .unbiased = random.one_in(2),
                                           .keep_mean = random.one_in(3),
                                           .per_row = random.one_in(3)};
    ls::whiten(exec, ls::local, args);
    numbers expected = args.per_row ? numbers{} : whitened(values, tokens.mask, args);
    for (int64_t row = 0; args.per_row && row < tokens.rows; ++row) {
      const numbers own = whitened(reference::row_of(values, row, tokens.width),
                                   reference::row_of(tokens.mask, row, tokens.width), args);
      expected.insert(expected.end(), own.begin(), own.end());
    }
    CHECK_CLOSE(out.read(), expected);

    const ls::moments got =
        ls::masked_moments(exec, ls::local, {.values = args.values, .mask = args.mask});
    const numbers live = reference::live_values(values, tokens.mask);
    CHECK(got.count == std::ssize(live));
    CHECK_CLOSE(
        {got.mean, got.variance, got.unbiased_variance},
        {reference::mean(live), reference::variance(live, false), reference::variance(live, true)},
        4e-6);
  }
}

TEST_CASE("no token, one token and equal tokens all give zeros") {
  CHECK(whiten_row({3, 5, 7}, {0, 0, 0}) == numbers{0, 0, 0});
  CHECK(whiten_row({3, 5, 7}, {0, 1, 0}) == numbers{0, 0, 0});
  CHECK(whiten_row(numbers(7, 0.7), numbers(7, 1)) == numbers(7, 0));
  CHECK(whiten_row(numbers(7, 1e30), numbers(7, 1), 0) == numbers(7, 0));
  CHECK_REFUSED(ls::argument_error, whiten_row({1}, {1}, -1), "eps is -1");
}

TEST_CASE("a live NaN stays visible, and only at live positions") {
  const double nan = std::nan("");
  CHECK_CLOSE(whiten_row({1, nan, 3, 4}, {1, 1, 0, 1}), {nan, nan, 0, nan});
}

TEST_CASE("a spread at either end of float's range is whitened too") {
  CHECK_CLOSE(whiten_row({1e30, 2e30, 3e30}, {1, 1, 1}), {-1, 0, 1});
  CHECK_CLOSE(whiten_row({1e-23, 2e-23, 3e-23}, {1, 1, 1}, 0), {-1, 0, 1});
}
