#include <lockstep/rl/aggregate_loss.hpp>
#include <lockstep/rl/policy_loss.hpp>
#include <lockstep/rl/value_loss.hpp>
#include <lockstep/rl/write_loss.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"
#include "support/transports.hpp"

using ls::aggregation;
using ls::detail::to_size;
using reference::each;

namespace {

/// A random batch, and a way of aggregating over it.
struct scene {
  test_executor exec = default_executor();
  dice random;
  batch tokens;
  aggregation mode = static_cast<aggregation>(random.between(0, 2));
  double grad_scale = random.pick({1.0, 4.0});
  const token_operand& mask = tokens.mask_operand();
  const token_operand& grad = tokens.output();
  ls::token_count count = ls::count_tokens(exec, ls::local, {.mask = {mask}});
  std::size_t size = tokens.mask.size();
  std::size_t width = to_size(tokens.width);

  explicit scene(int seed) : random(seed), tokens(random, 4, seed % 50 == 0 ? 2500 : 40) {}

  [[nodiscard]] numbers live(const numbers& values) const {
    return reference::live_values(values, tokens.mask);
  }

  [[nodiscard]] numbers live_in_row(const numbers& values, int64_t row) const {
    return reference::live_values(reference::row_of(values, row, tokens.width),
                                  reference::row_of(tokens.mask, row, tokens.width));
  }

  [[nodiscard]] double mean_of(const std::function<double(std::size_t)>& formula) const {
    return reference::mean(live(each(size, formula)));
  }

  [[nodiscard]] double aggregate(const numbers& losses) const {
    if (mode == aggregation::token_mean) return reference::mean(live(losses));
    numbers rows;
    for (int64_t row = 0; row < tokens.rows; ++row) {
      const numbers own = live_in_row(losses, row);
      if (own.empty()) continue;
      rows.push_back(mode == aggregation::seq_mean_token_mean ? reference::mean(own)
                                                              : reference::sum(own));
    }
    return reference::mean(rows);
  }

  /// With `loss_stats`, the loss, the count and the gradient keep their bits.
  template <class Args, class Summary, class Loss>
  void check_without_statistics(Args args, const Summary& full, const Loss& loss) {
    ls::loss_stats stats(exec);
    const auto& lean_grad = tokens.output();
    args.stats = stats;
    args.grad = lean_grad;
    loss(args);
    const auto got = ls::reduce_stats(exec, ls::local, stats);
    CHECK((got.loss == full.loss && got.tokens == full.tokens && lean_grad.read() == grad.read()));
  }

  /// The loss, and for short rows its gradient by finite differences.
  void check(double loss, const std::function<numbers(const numbers&)>& losses_at,
             const numbers& at) const {
    CHECK_CLOSE(loss, aggregate(losses_at(at)));
    if (width > 40) return;
    CHECK_CLOSE(
        grad.read(),
        reference::gradient([&](const numbers& x) { return grad_scale * aggregate(losses_at(x)); },
                            at, 1e-7));
  }
};

double least(const numbers& values) {
  return values.empty() ? 0 : *std::ranges::min_element(values);
}
double greatest(const numbers& values) {
  return values.empty() ? 0 : *std::ranges::max_element(values);
}

}  // namespace

TEST_CASE("the policy loss, its gradient and its statistics match the reference") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    scene s(seed);
    const ls::dtype type = s.random.real_type();
    const numbers logprobs = s.random.values(s.tokens.size(), -2, -1);
    const numbers old = s.random.values(s.tokens.size(), -2, -1, type);
    const bool by_row = s.random.one_in(3);
    const bool weighted = s.random.one_in(3);
    const bool by_sequence = s.random.one_in(3);
    const numbers drawn = s.random.values(by_row ? s.tokens.rows : s.tokens.size(), -2, 2, type);
    const numbers advantages =
        each(s.size, [&](std::size_t i) { return drawn[by_row ? i / s.width : i]; });
    const numbers weights = weighted ? s.random.values(s.tokens.size(), 0, 2) : numbers(s.size, 1);
    const double low = by_sequence ? 0.02 : 0.2;
    const double high = by_sequence ? 0.03 : 0.28;
    const double dual = s.random.pick({HUGE_VAL, 1.5});
    const double limit = s.random.pick({20.0, 0.7});

    const auto ratios_at = [&](const numbers& at) {
      const numbers own = each(s.size, [&](std::size_t i) { return at[i] - old[i]; });
      const numbers row_means = each(to_size(s.tokens.rows), [&](std::size_t row) {
        return reference::mean(s.live_in_row(own, static_cast<int64_t>(row)));
      });
      return each(s.size, [&](std::size_t i) {
        return std::exp(std::clamp(by_sequence ? row_means[i / s.width] : own[i], -limit, limit));
      });
    };
    ls::policy_stats stats(s.exec);
    ls::policy_loss_args<test_space> args{.logprobs = s.tokens.input(logprobs),
                                          .old_logprobs = s.tokens.input(old, type),
                                          .advantages = s.tokens.input(advantages, type),
                                          .mask = s.mask,
                                          .normalizer = s.count,
                                          .grad = s.grad,
                                          .stats = stats,
                                          .clip_low = low,
                                          .clip_high = high,
                                          .dual_clip = dual,
                                          .log_ratio_clamp = limit,
                                          .ratio = static_cast<ls::ratio_level>(by_sequence),
                                          .aggregation = s.mode,
                                          .grad_scale = s.grad_scale};
    if (by_row) args.advantages = s.tokens.row_input(drawn, type);
    if (weighted) args.weights = s.tokens.input(weights);
    ls::policy_loss(s.exec, args);
    const auto got = ls::reduce_stats(s.exec, ls::local, stats);
    s.check(
        got.loss,
        [&](const numbers& at) {
          const numbers r = ratios_at(at);
          return each(s.size, [&](std::size_t i) {
            const double a = advantages[i];
            const double loss = std::max(-a * r[i], -a * std::clamp(r[i], 1 - low, 1 + high));
            return weights[i] * (a < 0 ? std::min(loss, -a * dual) : loss);
          });
        },
        logprobs);

    s.check_without_statistics(args, got, [&](const auto& lean) { ls::policy_loss(s.exec, lean); });

    const numbers r = ratios_at(logprobs);
    const numbers x = each(
        s.size, [&](std::size_t i) { return std::clamp(logprobs[i] - old[i], -limit, limit); });
    const numbers own = s.live(each(s.size, [&](std::size_t i) { return std::exp(x[i]); }));
    const double below = s.mean_of([&](auto i) { return advantages[i] < 0 && r[i] < 1 - low; });
    const double above = s.mean_of([&](auto i) { return advantages[i] > 0 && r[i] > 1 + high; });
    CHECK((got.tokens == std::ssize(own) && got.rows == s.count.rows() && got.non_finite == 0));
    CHECK_CLOSE({got.clip_fraction, got.clip_low_fraction, got.clip_high_fraction,
                 got.dual_clip_fraction, got.approx_kl_k1, got.approx_kl_k2, got.approx_kl_k3,
                 got.ratio_mean, got.ratio_min, got.ratio_max},
                {below + above, below, above,
                 s.mean_of([&](auto i) { return advantages[i] < 0 && r[i] > dual; }),
                 -reference::mean(s.live(x)), s.mean_of([&](auto i) { return x[i] * x[i] / 2; }),
                 s.mean_of([&](auto i) { return std::expm1(x[i]) - x[i]; }), reference::mean(own),
                 least(own), greatest(own)});
  }
}

TEST_CASE("the value loss, its gradient and its statistics match the reference") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    scene s(seed);
    const ls::dtype type = s.random.real_type();
    const numbers values = s.random.values(s.tokens.size(), -1, 1);
    const numbers old = s.random.values(s.tokens.size(), -1, 1, type);
    const numbers returns = s.random.values(s.tokens.size(), -1, 2);
    const bool clips = !s.random.one_in(4);
    const auto square = [&](double value, std::size_t i) {
      return (value - returns[i]) * (value - returns[i]);
    };
    const auto held = [&](double value, std::size_t i) {
      return clips ? std::clamp(value, old[i] - 0.2, old[i] + 0.2) : value;
    };

    ls::value_stats stats(s.exec);
    const ls::value_loss_args<test_space> args{
        .values = s.tokens.input(values),
        .old_values = s.tokens.input(old, type),
        .returns = s.tokens.input(returns),
        .mask = s.mask,
        .normalizer = s.count,
        .grad = s.grad,
        .stats = stats,
        .clip = clips ? std::optional<ls::real>(0.2) : std::nullopt,
        .aggregation = s.mode,
        .grad_scale = s.grad_scale};
    ls::value_loss(s.exec, args);
    const auto got = ls::reduce_stats(s.exec, ls::local, stats);
    s.check(
        got.loss,
        [&](const numbers& at) {
          return each(s.size, [&](std::size_t i) {
            return std::max(square(at[i], i), square(held(at[i], i), i)) / 2;
          });
        },
        values);

    s.check_without_statistics(args, got, [&](const auto& lean) { ls::value_loss(s.exec, lean); });

    const double total = reference::variance(s.live(returns), false);
    const double left = reference::variance(
        s.live(each(s.size, [&](auto i) { return returns[i] - values[i]; })), false);
    CHECK_CLOSE(
        {got.clip_fraction, got.mean_squared_error, got.explained_variance},
        {s.mean_of([&](auto i) { return square(held(values[i], i), i) > square(values[i], i); }),
         s.mean_of([&](auto i) { return square(values[i], i); }),
         total == 0 ? 0 : 1 - left / total},
        1e-5);
    for (const auto& [spread, live] :
         {std::pair(got.values, s.live(values)), std::pair(got.returns, s.live(returns))}) {
      const numbers expected = {reference::mean(live), std::sqrt(reference::variance(live, false)),
                                least(live), greatest(live)};
      const std::string difference =
          first_difference({spread.mean, spread.std, spread.min, spread.max}, expected);
      CHECK(difference == no_difference);
    }
  }
}

TEST_CASE("an aggregated loss and its weights match the reference") {
  for (int seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    scene s(seed);
    const numbers losses = s.random.values(s.tokens.size(), -1, 3);
    ls::loss_stats stats(s.exec);
    ls::aggregate_loss(
        s.exec, {s.tokens.input(losses), s.mask, s.count, s.grad, stats, s.mode, s.grad_scale});
    s.check(
        ls::reduce_stats(s.exec, ls::local, stats).loss, [](const numbers& at) { return at; },
        losses);
  }
}

TEST_CASE("micro-batches give the token mean, never a mean of means") {
  test_executor exec = default_executor();
  const std::vector<per_token<>> parts = {rows_of(1, {4}), rows_of(1, {1, 1, 1}),
                                          per_token<>(0, 5)};
  const auto count = ls::count_tokens(exec, ls::local, {.mask = parts});
  ls::loss_stats stats(exec);
  for (const auto& part : parts) {
    per_token<> grad(part.extents());
    ls::loss_stats own(exec);
    ls::aggregate_loss(
        exec, {.losses = part, .mask = part, .normalizer = count, .grad = grad, .stats = own});
    CHECK(values_of(grad) == numbers(to_size(part.size()), 0.25));
    stats.merge(own);
  }
  CHECK(ls::reduce_stats(exec, ls::local, stats).loss == 1.75);
  flat<> written(2);
  ls::write_loss(exec, stats, {.out = written.slice(ax::flat{}, 1, 2)});
  CHECK(values_of(written) == numbers{0, 1.75});
  CHECK_REFUSED(ls::shape_error, ls::write_loss(exec, stats, {.out = written}), "out is (flat=2)");
  stats.reset();
  CHECK(ls::reduce_stats(exec, ls::local, stats).tokens == 0);
}

TEST_CASE("so do ranks, wherever each micro-batch goes") {
  for (int placing = 0; placing < 27; ++placing) {
    CAPTURE(placing);
    CHECK_NOTHROW(over_threads::run(3, [&](ls::communicator& comm) {
      test_executor exec = default_executor();
      std::vector<per_token<>> parts;
      if (placing % 3 == comm.rank()) parts.push_back(rows_of(1, {4}));
      if (placing / 3 % 3 == comm.rank()) parts.push_back(rows_of(1, {1, 1, 1}));
      if (placing / 9 == comm.rank()) parts.emplace_back(0, 5);
      const auto count = ls::count_tokens(exec, comm, {.mask = parts});
      ls::loss_stats stats(exec);
      for (const auto& part : parts) {
        per_token<> grad(part.extents());
        ls::aggregate_loss(exec, {part, part, count, grad, stats});
        EXPECT(values_of(grad) == numbers(to_size(part.size()), 0.25));
      }
      EXPECT(ls::reduce_stats(exec, comm, stats).loss == 1.75);
    }));
  }
}

TEST_CASE(
    "an empty mask gives zero loss and gradient, and a count that missed live tokens is refused") {
  test_executor exec = default_executor();
  const auto losses = rows_of(1, {3, 5, 7});
  auto mask = rows_of<bool>(1, {0, 0, 0});
  auto grad = rows_of(1, {9, 9, 9});
  ls::loss_stats stats(exec);
  ls::aggregate_loss_args<test_space> args{
      losses, mask, ls::count_tokens(exec, ls::local, {.mask = mask}), grad, stats};
  ls::aggregate_loss(exec, args);
  CHECK(
      (ls::reduce_stats(exec, ls::local, stats).loss == 0 && values_of(grad) == numbers{0, 0, 0}));
  mask(0, 1) = true;
  CHECK_REFUSED(ls::argument_error, ls::aggregate_loss(exec, args), "normalizer is 0");
  args.normalizer = 1;
  ls::aggregate_loss(exec, args);
  CHECK(ls::reduce_stats(exec, ls::local, stats).loss == 5);
}

TEST_CASE("non-finite inputs are counted and stay visible") {
  test_executor exec = default_executor();
  const double nan = std::nan("");
  const auto broken = rows_of(1, {0, nan, -HUGE_VAL, 0});
  const auto ones = rows_of(1, {1, 1, 1, 1});
  per_token<> grad(1, 4);
  ls::policy_stats policy(exec);
  ls::policy_loss(exec, {broken, ones, ones, ls::no_mask, 4, grad, policy});
  const auto got = ls::reduce_stats(exec, ls::local, policy);
  CHECK((got.non_finite == 2 && std::isnan(got.loss)));
  CHECK_CLOSE(values_of(grad), {-std::exp(-1) / 4, nan, 0, -std::exp(-1) / 4});
  for (int place = 0; place < 3; ++place) {
    ls::value_stats critic(exec);
    const auto input = [&](int at) { return (at == place ? broken : ones).view(); };
    ls::value_loss(exec, {input(0), input(1), input(2), ls::no_mask, 4, grad, critic});
    CHECK(ls::reduce_stats(exec, ls::local, critic).non_finite == 2);
  }
}

TEST_CASE("bad settings are refused by name") {
  test_executor exec = default_executor();
  const per_token<> x(1, 1);
  const auto policy = [&](auto change) {
    ls::policy_loss_args<test_space> args{x, x, x, ls::no_mask, 1};
    change(args);
    ls::policy_loss(exec, args);
  };
  CHECK_REFUSED(ls::argument_error, policy([](auto& args) { args.clip_low = -0.2; }),
                "clip_low is -0.2");
  CHECK_REFUSED(ls::argument_error, policy([](auto& args) { args.dual_clip = 1; }),
                "dual_clip is 1");
  CHECK_REFUSED(ls::argument_error, policy([](auto& args) { args.normalizer = -3; }),
                "normalizer is -3");
  CHECK_REFUSED(ls::argument_error, policy([](auto& args) { args.grad_scale = NAN; }),
                "grad_scale is nan");
  CHECK_REFUSED(ls::argument_error,
                ls::value_loss(exec, {.values = x, .returns = x, .mask = x, .normalizer = 1}),
                "old_values is missing");
}

TEST_CASE("the statistics keep their digits for tiny ratios, and beside an outlier") {
  test_executor exec = default_executor();
  const per_token<> zeros(1, 8192);
  auto values = rows_of(1, numbers(8192, -18.25));
  ls::policy_stats policy(exec);
  ls::policy_loss(exec, {.logprobs = values,
                         .old_logprobs = zeros,
                         .advantages = zeros,
                         .mask = ls::no_mask,
                         .normalizer = 1,
                         .stats = policy});
  CHECK_CLOSE(ls::reduce_stats(exec, ls::local, policy).ratio_mean / std::exp(-18.25), 1);
  std::ranges::fill(values, 0.05F);
  values(0, 0) = 1000.1F;
  ls::value_stats critic(exec);
  ls::value_loss(exec, {.values = values,
                        .returns = zeros,
                        .mask = ls::no_mask,
                        .normalizer = 1,
                        .stats = critic,
                        .clip = std::nullopt});
  const auto got = ls::reduce_stats(exec, ls::local, critic);
  CHECK_CLOSE({got.mean_squared_error, got.values.mean},
              {(1000.1 * 1000.1 + 8191 * 0.0025) / 8192, (1000.1 + 8191 * 0.05) / 8192});
}
