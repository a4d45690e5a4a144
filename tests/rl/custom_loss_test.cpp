#include <lockstep/rl/custom_loss.hpp>

#include "support/arrays.hpp"
#include "support/reference.hpp"

using ls::detail::to_size;

namespace {

struct tangled_loss {
  float scale;

  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& x, const X& y, const X& by_row) const {
    const X bounded = clamp(x * y, -0.5, 0.5) / (2 + abs(x)) - max(x, y) * stop_gradient(x);
    return scale * select((x > 0 && y <= 0.5) || !(x >= -0.5), bounded, -min(x, by_row));
  }
};

struct one_function {
  int which;

  template <class X>
  LOCKSTEP_PORTABLE auto operator()(const X& x) const {
    if (which < 2) return which == 0 ? exp(x) : log(x);
    return which == 2 ? sigmoid(x) : which == 3 ? softplus(x) : tanh(x);
  }
};

struct six_digits {
  template <class X>
  LOCKSTEP_PORTABLE X operator()(const X& a, const X& b, const X& c, const X& d, const X& e,
                                 const X& f) const {
    return a + 10 * (b + 10 * (c + 10 * (d + 10 * (e + 10 * f))));
  }
};

}  // namespace

TEST_CASE("a user's loss takes up to six numbers, in their order") {
  test_executor exec = default_executor();
  std::vector<per_token<>> in;
  for (const double digit : {1, 2, 3, 4, 5, 6}) in.push_back(rows_of(1, {digit}));
  ls::loss_stats stats(exec);
  ls::custom_loss(exec, six_digits{},
                  {in[0], {in[1], in[2], in[3], in[4], in[5]}, ls::no_mask, 1, {}, stats});
  CHECK(ls::reduce_stats(exec, ls::local, stats).loss == 654321);
}

TEST_CASE("a user's loss gets masks, packed rows, the normalizer and its gradient") {
  test_executor exec = default_executor();
  for (int seed = 0; seed < (on_host ? 30 : 5); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    batch tokens(random, 3, 40);
    const numbers xs = random.values(tokens.size(), -1, 1);
    const numbers ys = random.values(tokens.size(), -1, 1, ls::dtype::bf16);
    const numbers by_row = random.values(tokens.rows, -1, 1);
    const auto loss = [&](const numbers& at) {
      return 3 * reference::mean(reference::live_values(
                     reference::each(at.size(),
                                     [&](std::size_t i) {
                                       const double x = at[i];
                                       if ((x <= 0 || ys[i] > 0.5) && x >= -0.5)
                                         return -std::min(x, by_row[i / to_size(tokens.width)]);
                                       return std::clamp(x * ys[i], -0.5, 0.5) / (2 + std::abs(x)) -
                                              std::max(x, ys[i]) * xs[i];
                                     }),
                     tokens.mask));
    };
    const auto& input = tokens.input(xs);
    const auto& mask = tokens.mask_operand();
    ls::loss_stats stats(exec);
    ls::custom_loss(exec, tangled_loss{3},
                    {.input = input,
                     .others = {tokens.input(ys, ls::dtype::bf16), tokens.row_input(by_row)},
                     .mask = mask,
                     .normalizer = ls::count_tokens(exec, ls::local, {mask}),
                     .grad = input,
                     .stats = stats});
    CHECK_CLOSE(ls::reduce_stats(exec, ls::local, stats).loss, loss(xs));
    CHECK_CLOSE(input.read(), reference::gradient(loss, xs));
  }
  const auto one = rows_of(1, {1});
  CHECK_REFUSED(ls::argument_error,
                ls::custom_loss(exec, tangled_loss{1}, {one, {one}, ls::no_mask, 1}),
                "others[1] is missing", "takes 3 numbers");
  CHECK_REFUSED(ls::argument_error,
                ls::custom_loss(exec, one_function{0}, {one, {one}, ls::no_mask, 1}),
                "others[0] is given");
}

TEST_CASE("the elementary functions keep their relative accuracy, and their edges") {
  test_executor exec = default_executor();
  per_token<> grad(1, 1);
  const auto evaluate = [&](int which, double x) {
    const auto input = rows_of(1, {x});
    ls::loss_stats stats(exec);
    ls::custom_loss(exec, one_function{which}, {input, {}, ls::no_mask, 1, grad, stats});
    return ls::reduce_stats(exec, ls::local, stats);
  };
  dice random(0);
  for (int trial = 0; trial < (on_host ? 5000 : 30); ++trial) {
    const int which = trial % 5;
    const double size = std::exp(which == 1 ? random.uniform(-87, 88) : random.uniform(-12, 4.4));
    const double x = static_cast<float>(
        which == 1 ? (trial % 2 == 0 ? size : random.uniform(0.5, 2)) : random.pick({-size, size}));
    const double odds = 1 / (1 + std::exp(-x));
    const double values[] = {std::exp(x), std::log(std::abs(x)), odds, std::log1p(std::exp(x)),
                             std::tanh(x)};
    const double slopes[] = {std::exp(x), 1 / x, odds / (1 + std::exp(x)), odds,
                             1 - values[4] * values[4]};
    CAPTURE(which);
    CAPTURE(x);
    CHECK_CLOSE(evaluate(which, x).loss / values[which], 1, 5e-7);
    CHECK_CLOSE(grad(0, 0), slopes[which]);
  }
  CHECK((evaluate(0, -86).loss > 0 && evaluate(0, -86.01).loss == 0));
  CHECK((evaluate(0, 88).non_finite == 0 && evaluate(0, 88.01).non_finite == 1));
  CHECK(evaluate(1, 0).loss == -HUGE_VAL);
  CHECK(std::isnan(evaluate(1, -1).loss));
  CHECK_CLOSE(evaluate(1, 0x1p-140).loss, flushes_subnormals ? -HUGE_VAL : -140 * std::log(2));
  for (int which = 0; which < 5; ++which) CHECK(std::isnan(evaluate(which, std::nan("")).loss));
}
