#include <lockstep/lockstep.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::dtype;
using ls::group_baseline;
using ls::group_scale;
using ls::detail::to_size;

namespace {

numbers advantages_of(const numbers& scores, dtype type = dtype::f32, double eps = 1e-6) {
  test_executor exec = default_executor();
  const stored given(type, {std::ssize(scores)}, scores);
  const stored out(dtype::f32, {std::ssize(scores)});
  ls::group_advantages(
      exec, ls::local,
      {.scores = given.any(), .group_size = scores.size(), .advantages = out.any(), .eps = eps});
  return out.read();
}

struct grouping {
  numbers scores;
  numbers ids;
  group_baseline baseline;
  group_scale scale;

  [[nodiscard]] numbers scored(const std::function<bool(std::size_t)>& wanted) const {
    numbers chosen;
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (wanted(i) && !std::isnan(scores[i])) chosen.push_back(scores[i]);
    }
    return chosen;
  }

  [[nodiscard]] double expected(std::size_t row) const {
    const numbers group = scored([&](std::size_t i) { return ids[i] == ids[row]; });
    if (std::isnan(scores[row]) || group.size() < 2) return 0;
    const bool keeps_own = baseline == group_baseline::mean;
    const double gap = scores[row] - reference::mean(scored([&](std::size_t i) {
                         return ids[i] == ids[row] && (keeps_own || i != row);
                       }));
    if (scale == group_scale::none) return gap;
    const numbers spread =
        scale == group_scale::group ? group : scored([](std::size_t) { return true; });
    return gap / (std::sqrt(reference::variance(spread, true)) + 1e-6);
  }

  /// With each row on the rank that `home` names.
  [[nodiscard]] numbers on_ranks(int ranks, const numbers& home) const {
    numbers results(scores.size());
    over_threads::run(ranks, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      dice random(comm.rank());
      const numbers mine =
          reference::each(home.size(), [&](std::size_t i) { return home[i] == comm.rank(); });
      const numbers own = reference::live_values(scores, mine);
      const stored values(dtype::f32, {std::ssize(own)}, own, &random);
      const stored groups(dtype::i64, {std::ssize(own)}, reference::live_values(ids, mine),
                          &random);
      ls::group_advantages(exec, comm,
                           {.scores = values.any(),
                            .groups = groups.any(),
                            .advantages = values.any(),
                            .baseline = baseline,
                            .scale = scale});
      EXPECT(values.guards_are_intact());
      const numbers got = values.read();
      for (std::size_t i = 0, next = 0; i < mine.size(); ++i) {
        if (mine[i] != 0) results[i] = got[next++];
      }
    });
    return results;
  }
};

}  // namespace

TEST_CASE("groups in any order and size have the same bits on any ranks") {
  for (int seed = 0; seed < (on_host ? 40 : 6); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const int64_t rows = random.between(0, 70);
    const double centre = random.pick({0.0, 1000.0});
    grouping all{random.values(rows, centre - 1, centre + 1),
                 random.values(rows, -6, 6, dtype::i32), static_cast<group_baseline>(seed % 2),
                 static_cast<group_scale>(seed % 3)};
    for (double& score : all.scores) score = random.one_in(10) ? std::nan("") : score;
    for (double& id : all.ids) id *= 0x1p40;
    const numbers alone = all.on_ranks(1, numbers(to_size(rows)));
    CHECK_CLOSE(alone,
                reference::each(to_size(rows), [&](std::size_t row) { return all.expected(row); }));
    CHECK(all.on_ranks(4, random.values(rows, 1, 3.99, dtype::i32)) == alone);
  }
}

TEST_CASE("field case 21: groups with little or no spread") {
  CHECK(advantages_of(numbers(7, 0.7)) == numbers(7, 0));
  CHECK(advantages_of(numbers(8, 0.7), dtype::f32, 0) == numbers(8, 0));
  CHECK_CLOSE(advantages_of({2, 2, 2, 2.015625}, dtype::bf16, 0), {-0.5, -0.5, -0.5, 1.5});
  CHECK_CLOSE(advantages_of({1000, 1000.125, 1000.25, 1000.375}, dtype::f32, 0),
              {-1.161895004, -0.387298335, 0.387298335, 1.161895004});
  CHECK_CLOSE(advantages_of({-3e38, 3e38, 0}), {-1, 1, 0});
  const double of_subnormal = flushes_subnormals ? 0 : std::sqrt(0.5);
  CHECK_CLOSE(advantages_of({1e-44, 0}, dtype::f32, 0), {of_subnormal, -of_subnormal});
  CHECK(std::isnan(advantages_of({1, HUGE_VAL})[0]));
}

TEST_CASE("runs of rows are counted across ranks, and flat groups are marked") {
  over_threads::run(2, [](ls::communicator& comm) {
    test_executor exec = default_executor();
    const numbers own = comm.rank() == 0 ? numbers{5, 5, 1} : numbers{3, 4, 4};
    const stored scores(dtype::f32, {3}, own);
    const stored is_flat(dtype::boolean, {3});
    ls::group_advantages(exec, comm,
                         {.scores = scores.any(),
                          .group_size = 2,
                          .advantages = scores.any(),
                          .flat = is_flat.any(),
                          .scale = group_scale::none});
    EXPECT(scores.read() == (comm.rank() == 0 ? numbers{0, 0, -1} : numbers{1, 0, 0}));
    EXPECT(is_flat.read() == (comm.rank() == 0 ? numbers{1, 1, 0} : numbers{0, 1, 1}));
    EXPECT(ls::count_rows(comm, comm.rank() + 2) == 5);
  });
}

TEST_CASE("a kept lone score has a deviation of 1 at any scale") {
  test_executor exec = default_executor();
  const stored scores(dtype::f32, {1}, {3});
  const stored out(dtype::f32, {1});
  for (const group_scale scale : {group_scale::group, group_scale::batch, group_scale::none}) {
    ls::group_advantages(exec, ls::local,
                         {.scores = scores.any(),
                          .group_size = 1,
                          .advantages = out.any(),
                          .scale = scale,
                          .keep_lone_scores = true});
    CHECK_CLOSE(out.read(), {3}, 1e-5);
  }
}

TEST_CASE("ranks that compare their groups in different ways are a mismatch") {
  const auto mismatch = thrown_by<ls::collective_mismatch>([] {
    over_threads::run(2, [](ls::communicator& comm) {
      test_executor exec = default_executor();
      const stored scores(dtype::f32, {1}, {3});
      ls::group_advantages(exec, comm,
                           {.scores = scores.any(),
                            .group_size = 2,
                            .advantages = scores.any(),
                            .scale = comm.rank() == 0 ? group_scale::group : group_scale::none});
    });
  });
  CHECK_SAYS(mismatch, "scale=group", "scale=none");
}

TEST_CASE("a baseline leaves the returns alone, and an empty row may have any lambda") {
  test_executor exec = default_executor();
  const auto rewards = rows_of(2, {0.25, 0.5, 1, 2});
  per_token<> returns(2, 2);
  per_token<> advantages(2, 2);
  const stored by_row(dtype::f32, {2}, {1e9, std::nan("")});
  ls::discounted_returns(exec, {rewards, ls::no_mask, advantages, returns, by_row.any()});
  CHECK(values_of(returns) == numbers{0.75, 0.5, 3, 2});

  const auto mask = rows_of<bool>(2, {1, 1, 0, 0});
  const stored lambdas(dtype::f32, {2}, {1, -HUGE_VAL});
  ls::gae(exec, {.rewards = rewards,
                 .values = rewards,
                 .mask = mask,
                 .advantages = advantages,
                 .row_lambdas = lambdas.any()});
  CHECK(values_of(advantages) == numbers{0.5, 0, 0, 0});
}

TEST_CASE("groups that cannot be formed are refused") {
  test_executor exec = default_executor();
  const stored scores(dtype::f32, {3}, {1, 2, 3});
  const stored out(dtype::f32, {3});
  const stored two(dtype::i32, {2}, {0, 0});
  const auto run = [&](ls::any_rows groups, std::optional<ls::integer> size) {
    ls::group_advantages(exec, ls::local, {scores.any(), groups, size, out.any()});
  };
  CHECK_REFUSED(ls::argument_error, run({.present = false}, {}), "groups is missing");
  CHECK_REFUSED(ls::argument_error, run({.present = false}, 2), "group_size is 2", "3 rows in all");
  CHECK_REFUSED(ls::argument_error, run({.present = false}, 0), "group_size is 0");
  CHECK_REFUSED(ls::shape_error, run({two.any(), {}, true}, {}), "groups is (2)",
                "one value a row");
  CHECK(out.is_unwritten());
}

TEST_CASE("returns, baselines, and a lambda for each row and for the returns") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 40 : 6); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 4, 60);
    const numbers rewards = random.values(tokens.size(), -1, 1);
    const numbers values = random.values(tokens.size(), -1, 1);
    const numbers by_row = random.values(tokens.rows, 0, 1);
    // The mixture of n-step returns, which is how lambda is defined.
    const auto returns_at = [&](const std::function<double(std::size_t)>& lambda) {
      numbers returns(rewards.size());
      for (std::size_t row = 0, width = to_size(tokens.width); row < by_row.size(); ++row) {
        double later = 0;
        for (std::size_t at = (row + 1) * width; at-- > row * width;) {
          if (tokens.mask[at] == 0) continue;
          returns[at] = rewards[at] + 0.9 * later;
          later = (1 - lambda(row)) * values[at] + lambda(row) * returns[at];
        }
      }
      return returns;
    };
    const auto less = [&](const numbers& returns,
                          const std::function<double(std::size_t)>& baseline) {
      return reference::each(returns.size(), [&](std::size_t i) {
        return tokens.mask[i] == 0 ? 0 : returns[i] - baseline(i);
      });
    };
    const numbers whole = returns_at([](std::size_t) { return 1; });
    const auto& advantages = tokens.output();
    const auto& returns = tokens.output();
    ls::gae(exec, {.rewards = tokens.input(rewards),
                   .values = tokens.input(values),
                   .mask = tokens.mask_operand(),
                   .advantages = advantages,
                   .returns = returns,
                   .gamma = 0.9,
                   .row_lambdas = tokens.row_input(by_row),
                   .returns_lambda = 1});
    CHECK_CLOSE(returns.read(), whole, 1e-5);
    CHECK_CLOSE(advantages.read(),
                less(returns_at([&](std::size_t row) { return by_row[row]; }),
                     [&](std::size_t i) { return values[i]; }),
                1e-5);

    ls::discounted_returns(exec, {tokens.input(rewards),
                                  tokens.mask_operand(),
                                  advantages,
                                  {},
                                  tokens.row_input(by_row),
                                  0.9});
    CHECK_CLOSE(advantages.read(),
                less(whole, [&](std::size_t i) { return by_row[i / to_size(tokens.width)]; }),
                1e-5);
    const auto& in_place = tokens.input(rewards);
    ls::discounted_returns(
        exec,
        {.rewards = in_place, .mask = tokens.mask_operand(), .returns = in_place, .gamma = 0.9});
    CHECK_CLOSE(in_place.read(), whole, 1e-5);
  }
  auto rewards = rows_of(2, {1, 2});
  auto out = rows_of(2, {0, 0});
  const stored lambdas(dtype::f32, {2}, {1, 1.5});
  CHECK_REFUSED(ls::argument_error,
                ls::gae(exec, {.rewards = rewards,
                               .values = rewards,
                               .mask = ls::no_mask,
                               .advantages = out,
                               .row_lambdas = lambdas.any()}),
                "row_lambdas is 1.5 at batch row 1");
  CHECK_REFUSED(ls::argument_error,
                ls::gae(exec, {.rewards = rewards,
                               .values = rewards,
                               .mask = ls::no_mask,
                               .advantages = out,
                               .returns = rewards,
                               .returns_lambda = 1}),
                "returns is in memory that overlaps");
}
