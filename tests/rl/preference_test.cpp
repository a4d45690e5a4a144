#include <lockstep/rl/preference_loss.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::dpo_objective;
using ls::dtype;

namespace {

double softplus(double x) { return x > 30 ? x : std::log1p(std::exp(x)); }

}  // namespace

TEST_CASE("each DPO objective, over micro-batches and masked pairs") {
  test_executor exec = default_executor();
  for (int kind = 0; kind < 4; ++kind) {
    CAPTURE(kind);
    dice random(kind);
    const numbers chosen = random.values(9, -9, 0);
    const numbers rejected = random.values(9, -9, 0);
    const numbers mask = {1, 1, 0, 1, 1, 1, 1, 0, 1};
    const double s = kind < 2 ? 0.2 : 0;
    const auto loss = [&](const numbers& better) {
      return reference::mean(reference::live_values(
          reference::each(9,
                          [&](std::size_t i) {
                            const double h = (better[i] + 1) - (rejected[i] + 2);
                            const double forms[] = {
                                (1 - s) * softplus(-h / 2) + s * softplus(h / 2),
                                ((1 - s) * softplus(-h / 2) - s * softplus(h / 2)) / (1 - 2 * s),
                                std::max(0.0, 1 - h / 2), (h - 1) * (h - 1)};
                            return forms[kind];
                          }),
          mask));
    };
    const auto pairs_of = [](const numbers& values) {
      return filled(owned<float, ax::batch>(9), values);
    };
    auto first = pairs_of(chosen);
    auto second = pairs_of(rejected);
    auto live = pairs_of(mask);
    auto ones = pairs_of(numbers(9, -1));
    auto twos = pairs_of(numbers(9, -2));
    first(2) = NAN;
    ls::preference_stats stats(exec);
    for (const int begin : {0, 4}) {
      const auto part = [&](auto& all) {
        return all.slice(ax::batch{}, begin, begin == 0 ? 4 : 9);
      };
      ls::dpo_loss(exec, {.chosen = part(first),
                          .rejected = part(second),
                          .ref_chosen = part(ones),
                          .ref_rejected = part(twos),
                          .mask = part(live),
                          .normalizer = 7,
                          .grad_chosen = part(first),
                          .grad_rejected = part(second),
                          .stats = stats,
                          .beta = 0.5,
                          .objective = static_cast<dpo_objective>(kind),
                          .label_smoothing = s});
    }
    const auto summary = ls::reduce_stats(exec, ls::local, stats);
    const numbers slopes = reference::gradient(loss, chosen);
    CHECK_CLOSE(summary.loss, loss(chosen));
    CHECK_CLOSE(values_of(first), slopes);
    CHECK_CLOSE(values_of(second), reference::each(9, [&](std::size_t i) { return -slopes[i]; }));
    CHECK_CLOSE(summary.chosen_reward,
                (reference::mean(reference::live_values(chosen, mask)) + 1) / 2);
    CHECK_CLOSE(summary.rejected_reward,
                (reference::mean(reference::live_values(rejected, mask)) + 2) / 2);
    CHECK_CLOSE(
        summary.accuracy,
        reference::mean(reference::live_values(
            reference::each(9, [&](std::size_t i) { return chosen[i] + 1 > rejected[i] + 2; }),
            mask)));
  }
}

TEST_CASE("the pairwise loss by token, with gaps that would overflow exp") {
  test_executor exec = default_executor();
  auto chosen = rows_of(2, {-100, 100, 0, 1, 5, 5});
  const auto rejected = rows_of(2, numbers(6, 0));
  const auto mask = rows_of<bool>(2, {1, 1, 1, 1, 0, 0});
  ls::loss_stats stats(exec);
  ls::pairwise_loss(exec, {.chosen = chosen,
                           .rejected = rejected,
                           .mask = mask,
                           .normalizer = ls::count_tokens(exec, ls::local, {mask}),
                           .grad_chosen = chosen,
                           .stats = stats,
                           .aggregation = ls::aggregation::seq_mean_token_mean});
  CHECK_CLOSE(ls::reduce_stats(exec, ls::local, stats).loss,
              ((100 + std::log(2)) / 3 + softplus(-1)) / 2);
  CHECK_CLOSE(values_of(chosen), {-1.0 / 6, 0, -0.5 / 6, -0.5 / (1 + std::exp(1)), 0, 0});
}

TEST_CASE("a rejected answer that is impossible costs nothing") {
  test_executor exec = default_executor();
  const stored chosen(dtype::f32, {1}, {-1});
  const stored rejected(dtype::f32, {1}, {-HUGE_VAL});
  const stored grad(dtype::f32, {1});
  ls::loss_stats stats(exec);
  ls::dpo_loss(exec, {.chosen = chosen.any(),
                      .rejected = rejected.any(),
                      .normalizer = 1,
                      .grad_chosen = grad.any(),
                      .stats = stats});
  const auto summary = ls::reduce_stats(exec, ls::local, stats);
  CHECK((summary.loss == 0 && summary.non_finite == 1 && grad.read() == numbers{0}));
}

TEST_CASE("a tie does not count toward the accuracy") {
  test_executor exec = default_executor();
  const stored chosen(dtype::f32, {2}, {1, 2});
  const stored rejected(dtype::f32, {2}, {1, 1});
  ls::preference_stats stats(exec);
  ls::pairwise_loss(
      exec, {.chosen = chosen.any(), .rejected = rejected.any(), .normalizer = 2, .stats = stats});
  CHECK(ls::reduce_stats(exec, ls::local, stats).accuracy == 0.5);
}

TEST_CASE("pairs that do not fit are refused") {
  test_executor exec = default_executor();
  const stored two(dtype::f32, {2}, {0, 0});
  const stored three(dtype::f32, {3}, {0, 0, 0});
  const stored square(dtype::f32, {2, 2}, {0, 0, 0, 0});
  CHECK_REFUSED(ls::shape_error, ls::pairwise_loss(exec, {two.any(), three.any(), {}, {}, 1}),
                "rejected is (3)", "chosen is (2)");
  CHECK_REFUSED(ls::shape_error, ls::pairwise_loss(exec, {two.any(), square.any(), {}, {}, 1}),
                "rejected is (2, 2)", "(batch)");
  CHECK_REFUSED(ls::shape_error,
                ls::pairwise_loss(exec, {square.any(), square.any(), {}, {}, 1, two.any()}),
                "grad_chosen is (2)", "(batch, seq)");
  CHECK_REFUSED(ls::argument_error,
                ls::dpo_loss(exec, {two.any(), two.any(), two.any(), {}, {}, 1}),
                "ref_rejected is missing");
  CHECK_REFUSED(
      ls::argument_error,
      ls::dpo_loss(
          exec,
          {.chosen = two.any(), .rejected = two.any(), .normalizer = 1, .label_smoothing = 0.5}),
      "label_smoothing is 0.5");
}
