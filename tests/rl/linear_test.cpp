#include "support/linear_case.hpp"
#include "support/plain_product.hpp"

using ls::dtype;

namespace {

struct small_layer {
  test_executor exec = default_executor();
  stored hidden{dtype::f32, {2, 3, 2}, numbers(12, 0.5)};
  stored weight{dtype::f32, {5, 2}, numbers(10, 1)};
  per_token<int> ids = rows_of<int>(2, {0, 1, -100, 2, 3, 4});
  per_token<bool> mask = rows_of<bool>(2, {1, 1, 1, 0, 0, 1});
  stored logprobs{dtype::f32, {2, 3}};
  per_token<double> logsumexp{2, 3};
  int64_t multiplications = 0;
  ls::linear_logprobs_args<test_space> args{.weight = weight.any(),
                                            .product =
                                                [this](const ls::matrix_product& product) {
                                                  multiplications += product.out.size() *
                                                                     product.left.extents()[1];
                                                  plain_product(product);
                                                },
                                            .tokens = ids,
                                            .mask = mask,
                                            .logprobs = logprobs.any(),
                                            .logsumexp = logsumexp,
                                            .ignore_index = -100,
                                            .workspace_bytes = 1 << 16};

  void run() { ls::linear_logprobs(exec, hidden.any(), args); }
};

}  // namespace

TEST_CASE(
    "linear log-probs and their gradients, for any dtype, layout, bias, scale and workspace") {
  for (int seed = 0; seed < (on_host ? 150 : 14); ++seed) {
    check_linear_layer(seed, plain_product, dice(-seed).real_type(), false,
                       on_host || seed % 4 == 0 ? 400 : 40);
  }
}

TEST_CASE_FIXTURE(
    small_layer,
    "tokens that are masked or ignored are not multiplied, nor those with no gradient") {
  run();
  CHECK(multiplications == 3 * 5 * 2);
  const double each = -std::log(5);
  CHECK_CLOSE(logprobs.read(), {each, each, 0, 0, 0, each});
  const auto incoming = rows_of(2, {1, 0, 1, 1, 1, 1});
  ls::linear_logprobs_grad(exec, hidden.any(),
                           {.weight = weight.any(),
                            .product = args.product,
                            .tokens = ids,
                            .mask = mask,
                            .grad_logprobs = incoming,
                            .saved_logsumexp = logsumexp,
                            .grad_hidden = hidden.any(),
                            .ignore_index = -100,
                            .workspace_bytes = 1 << 16});
  CHECK(multiplications == (3 + 2 * 2) * 5 * 2);
}

TEST_CASE_FIXTURE(small_layer,
                  "a step with both gradients is four products, by default in 128 MiB") {
  run();
  const auto incoming = rows_of(2, numbers(6, 1));
  const stored grad_weight(dtype::f32, {5, 2});
  ls::linear_logprobs_grad_args<test_space> backward{.weight = weight.any(),
                                                     .product = args.product,
                                                     .tokens = ids,
                                                     .mask = mask,
                                                     .grad_logprobs = incoming,
                                                     .saved_logsumexp = logsumexp,
                                                     .grad_hidden = hidden.any(),
                                                     .grad_weight = grad_weight.any(),
                                                     .ignore_index = -100};
  CHECK(int64_t{backward.workspace_bytes} == 128 << 20);
  backward.workspace_bytes = 1 << 16;
  ls::linear_logprobs_grad(exec, hidden.any(), backward);
  CHECK(multiplications == 4 * 3 * 5 * 2);
}

TEST_CASE_FIXTURE(small_layer, "what linear log-probs cannot take is refused") {
  const auto good = args;
  args.workspace_bytes = 1000;
  CHECK_REFUSED(ls::argument_error, run(), "workspace_bytes is 1000", "at least 2548");
  args = good;
  args.product = nullptr;
  CHECK_REFUSED(ls::argument_error, run(), "product is missing");
  const stored halves(dtype::bf16, {5, 2}, numbers(10));
  const stored wider(dtype::f32, {5, 3}, numbers(15));
  args = good;
  args.weight = halves.any();
  CHECK_REFUSED(ls::argument_error, run(), "weight is bf16", "f32");
  args.weight = wider.any();
  CHECK_REFUSED(ls::shape_error, run(), "(2, 3, 2)", "(5, 3)");
  const stored short_bias(dtype::f32, {4}, numbers(4));
  const stored half_bias(dtype::f16, {5}, numbers(5));
  args = good;
  args.bias = short_bias.any();
  CHECK_REFUSED(ls::shape_error, run(), "bias is (4)", "one number for each row");
  args.bias = half_bias.any();
  CHECK_REFUSED(ls::argument_error, run(), "bias is f16", "the weight's f32");
  args = good;
  for (const double scale : {0.0, -1.0, 1e13}) {
    args.logit_scale = scale;
    CHECK_REFUSED(ls::argument_error, run(), "logit_scale is");
  }
  args = good;
  args.product = [](const ls::matrix_product&) { throw std::range_error("no BLAS"); };
  CHECK_REFUSED(std::range_error, run(), "no BLAS");
  CHECK(logprobs.is_unwritten());

  args = good;
  args.most_live_tokens = 2;
  CHECK_REFUSED(ls::argument_error, run(), "most_live_tokens is 2", "3 tokens are live");
  args = good;
  ids(1, 2) = 5;
  CHECK_REFUSED(ls::index_error, run(), "holds 5 at batch row 1, column 2", "5 entries");
  CHECK((on_host ? logprobs.is_unwritten() : logprobs.guards_are_intact()));
  args.workspace_bytes = 2548;
  ids(1, 2) = 4;
  run();
  CHECK_CLOSE(logprobs.read()[5], -std::log(5));
}
