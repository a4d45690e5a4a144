// Importance weights, the filters that make weights, and what is done to whole rows.
#include <lockstep/lockstep.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::weight_level;
using ls::detail::to_size;

namespace {

numbers row_sums(const batch& tokens, const numbers& values, bool mean) {
  return reference::each(to_size(tokens.rows), [&](std::size_t row) {
    const auto of = [&](const numbers& all) {
      return reference::row_of(all, static_cast<int64_t>(row), tokens.width);
    };
    const numbers live = reference::live_values(of(values), of(tokens.mask));
    return mean ? reference::mean(live) : reference::sum(live);
  });
}

/// `formula(token, its row)` at live tokens, else 0.
numbers each_live(const batch& tokens,
                  const std::function<double(std::size_t, std::size_t)>& formula) {
  return reference::each(tokens.mask.size(), [&](std::size_t i) {
    return tokens.mask[i] == 0 ? 0 : formula(i, i / to_size(tokens.width));
  });
}

}  // namespace

TEST_CASE("importance weights at each level, with their statistics and the tokens kept") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 54 : 9); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 4, 40);
    const numbers rho = random.values(tokens.size(), -0.3, 0.3);
    const auto at_level = [&](int level) {
      const numbers by_row = row_sums(tokens, rho, level == 2);
      return each_live(tokens, [&](std::size_t i, std::size_t row) {
        return std::exp(level == 0 ? rho[i] : by_row[row]);
      });
    };
    const numbers raw = at_level(seed % 3);
    const numbers judged = at_level(seed / 3 % 3);
    const bool zeroes = seed % 2 == 0;
    const numbers inside = each_live(
        tokens, [&](std::size_t i, auto) { return judged[i] >= 0.97 && judged[i] <= 1.1; });
    const numbers expected = each_live(tokens, [&](std::size_t i, auto) {
      return zeroes ? raw[i] * inside[i] : std::clamp(raw[i], 0.97, 1.1);
    });
    const auto& weights = tokens.input(rho);
    const auto& kept = tokens.output();
    ls::importance_stats stats(exec);
    ls::importance_weights(
        exec, {weights, tokens.input(numbers(rho.size())), tokens.mask_operand(), weights, kept,
               stats, static_cast<weight_level>(seed % 3), 0.97, 1.1,
               static_cast<ls::outside_rule>(zeroes), static_cast<weight_level>(seed / 3 % 3)});
    CHECK_CLOSE(weights.read(), expected);
    CHECK(kept.read() == inside);

    const auto mean = [&](const std::function<double(std::size_t)>& of) {
      return reference::mean(reference::live_values(reference::each(rho.size(), of), tokens.mask));
    };
    const auto got = ls::reduce_stats(exec, ls::local, stats);
    const double weight = mean([&](std::size_t i) { return expected[i]; });
    const numbers gaps = each_live(tokens, [&](std::size_t i, auto) { return std::abs(rho[i]); });
    CHECK_CLOSE(
        {got.gap_mean, got.gap_max, got.weight_mean, got.effective_fraction, got.outside_fraction},
        {mean([&](std::size_t i) { return gaps[i]; }),
         gaps.empty() ? 0 : *std::ranges::max_element(gaps), weight,
         weight == 0 ? 0 : weight * weight / mean([&](std::size_t i) {
                             return expected[i] * expected[i];
                           }),
         mean([&](std::size_t i) { return 1 - inside[i]; })});
  }
}

TEST_CASE("sums of rows, values spread over rows, and stale rows") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 40 : 6); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 5, 50);
    const bool mean = seed % 2 == 0;
    const numbers values = random.values(tokens.size(), -1, 1);
    const stored sums(dtype::f32, {tokens.rows}, {}, &random);
    ls::sum_tokens(exec, {tokens.input(values), tokens.mask_operand(), sums.any(), mean});
    CHECK_CLOSE(sums.read(), row_sums(tokens, values, mean));

    const numbers by_row = random.values(tokens.rows, -1, 1);
    const numbers lengths = row_sums(tokens, tokens.mask, false);
    const auto& out = tokens.output();
    ls::spread_to_tokens(exec, {tokens.row_input(by_row), tokens.mask_operand(), out, mean});
    CHECK_CLOSE(out.read(), each_live(tokens, [&](auto, std::size_t row) {
                  return by_row[row] / (mean ? lengths[row] : 1);
                }));

    const numbers drift = row_sums(tokens, values, true);
    const auto& rollout = tokens.input(values);
    ls::drop_stale_rows(
        exec, {tokens.input(numbers(values.size())), rollout, tokens.row_input(by_row),
               tokens.mask_operand(), mean ? ls::any_rows(rollout) : ls::any_rows{.present = false},
               out, 0.01});
    CHECK(out.read() == each_live(tokens, [&](std::size_t i, std::size_t row) {
            return by_row[row] < 0 && drift[row] > 0.01 ? 0 : mean ? values[i] : 1;
          }));
  }
}

TEST_CASE("the quantile and the mean weight are those of all ranks") {
  for (const double quantile : {0.0, 0.3, 0.75, 1.0}) {
    CAPTURE(quantile);
    const numbers all = dice(1).values(41, 0, 3, dtype::bf16);
    numbers sorted = all;
    std::ranges::sort(sorted);
    const auto below = static_cast<std::size_t>(quantile * 40);
    const double cut = std::lerp(sorted[below], sorted[std::min<std::size_t>(below + 1, 40)],
                                 quantile * 40 - static_cast<double>(below));
    over_threads::run(3, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      const int starts[] = {0, 11, 11, 41};
      const numbers own(all.begin() + starts[comm.rank()], all.begin() + starts[comm.rank() + 1]);
      auto values = rows_of(1, own);
      per_token<> out(1, own.size());
      const double least = ls::keep_above_quantile(
          exec, comm, {.values = values, .mask = ls::no_mask, .out = out, .quantile = quantile});
      EXPECT(least == *std::ranges::lower_bound(sorted, cut));
      EXPECT(values_of(out) ==
             reference::each(own.size(), [&](std::size_t i) { return own[i] >= cut; }));
      ls::normalize_weights(exec, comm, {values, ls::no_mask, values});
      EXPECT(first_difference(values_of(values), reference::each(own.size(), [&](std::size_t i) {
                                return own[i] / reference::mean(all);
                              })) == no_difference);
    });
  }
  test_executor exec = default_executor();
  auto values = rows_of(1, {2, 3});
  const auto none = rows_of<bool>(1, {0, 0});
  CHECK(ls::keep_above_quantile(exec, ls::local,
                                {.values = values, .mask = none, .out = values, .quantile = 0.5}) ==
        0);
  CHECK(values_of(values) == numbers{0, 0});
}

TEST_CASE("the quantile is that of a sort, for values of any sign and spread") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 60 : 10); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 3, 700);
    const double spread = random.pick({1e-4, 1.0, 1e38});
    const double centre = random.pick({0.0, -1.0, 1.0});
    numbers values = random.values(tokens.size(), centre - spread, centre + spread);
    numbers sorted;
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (random.one_in(4)) values[at] = random.pick({0.0, -0.0, HUGE_VAL, -HUGE_VAL});
      if (tokens.mask[at] != 0 && std::isfinite(values[at])) sorted.push_back(values[at]);
    }
    std::ranges::sort(sorted);
    const double quantile = random.pick({0.0, 0.125, 0.5, 0.875, 1.0});
    const double place = std::ceil(quantile * static_cast<double>(std::ssize(sorted) - 1));
    CHECK(ls::keep_above_quantile(
              exec, ls::local,
              {tokens.input(values), tokens.mask_operand(), {}, tokens.output(), quantile}) ==
          (sorted.empty() ? 0 : sorted[static_cast<std::size_t>(place)]));
  }
}

TEST_CASE("weights whose mean is 0 are left as they are") {
  test_executor exec = default_executor();
  auto weights = rows_of(1, {0, 0});
  ls::normalize_weights(exec, ls::local, {weights, ls::no_mask, weights});
  CHECK(values_of(weights) == numbers{0, 0});
}

TEST_CASE("scores lose their penalties, and are then divided and clipped") {
  test_executor exec = default_executor();
  const stored scores(dtype::f32, {6}, {1, 1, 1, 1, 90, std::nan("")});
  const stored ended(dtype::boolean, {6}, {1, 1, 1, 0, 1, 1});
  const stored lengths(dtype::i32, {6}, {6, 7, 10, 99, 1, 1});
  ls::shape_scores_args<test_space> args{
      scores.any(), scores.any(), ended.any(), 20, lengths.any(), 10, 4, 2, 2, -5, 3};
  ls::shape_scores(exec, args);
  CHECK_CLOSE(scores.read(), {0.5, 0.25, -0.5, -5, 3, std::nan("")});
  args.overlong_buffer = 11;
  CHECK_REFUSED(ls::argument_error, ls::shape_scores(exec, args), "max_length is 10");
  args.ended = {};
  CHECK_REFUSED(ls::argument_error, ls::shape_scores(exec, args), "ended is missing");
}
