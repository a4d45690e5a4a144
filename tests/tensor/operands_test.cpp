// The checks that all per-token operations share, seen through one of them.
#include <lockstep/rl/gae.hpp>
#include <lockstep/rl/policy_loss.hpp>

#include "support/arrays.hpp"

namespace {

struct fixture {
  ls::cpu_executor exec;
  per_token<> input = rows_of(2, {1, 2, 3, 4, 5, 6});
  stored out{ls::dtype::f32, {2, 3}};

  template <class Mask, class Out>
  void run(Mask&& mask, Out&& advantages) {
    ls::gae(exec, {.rewards = input, .values = input, .mask = mask, .advantages = advantages});
  }

  void run_packed(const numbers& offsets, const numbers& other_offsets) {
    ls::tensor<float, ax::token> tokens(6);
    const auto ours = flat_of<int>(offsets);
    const auto theirs = flat_of<int64_t>(other_offsets);
    ls::gae(exec, {.rewards = ls::packed(tokens, ours),
                   .values = ls::packed(tokens, theirs),
                   .mask = ls::no_mask,
                   .advantages = ls::packed(tokens, ours)});
  }
};

}  // namespace

TEST_CASE_FIXTURE(fixture, "a wrong shape is refused with both shapes and the caller's line") {
  const per_token<bool> mask(2, 2);
  const auto refused = thrown_by<ls::shape_error>([&] {
    ls::gae(exec, {.rewards = input, .values = input, .mask = mask, .advantages = out.any()},
            {"a/b/train.cpp", 42});
  });
  CHECK(
      std::string(refused.what()) ==
      "lockstep::gae: mask is (batch=2, seq=2) but rewards is (batch=2, seq=3); slice both to the "
      "same tokens (called at train.cpp:42)");
  CHECK((refused.operation == "gae" && refused.file == "train.cpp" && refused.line == 42));
  CHECK((refused.argument == "mask" && refused.expected == "(batch=2, seq=3)"));
  CHECK(out.is_unwritten());
}

TEST_CASE_FIXTURE(fixture, "an axis of one element is not taken for a shift") {
  const per_token<> column(2, 1);
  const per_token<> row(1, 3);
  CHECK_REFUSED(ls::shape_error, run(column, out.any()), "mask is (batch=2, seq=1)",
                "nothing is broadcast, so expand mask");
  CHECK_REFUSED(ls::shape_error, run(row, out.any()), "nothing is broadcast, so expand mask");
  CHECK_REFUSED(ls::shape_error, ls::gae(exec, {column, input, ls::no_mask, out.any()}),
                "nothing is broadcast, so expand rewards");
  CHECK_REFUSED(ls::shape_error, ls::policy_loss(exec, {input, input, column, ls::no_mask, 1}),
                "advantages is (batch=2, seq=1)", "for one value a row, drop its last axis");
  CHECK_REFUSED(ls::shape_error,
                ls::gae(exec, {.rewards = input,
                               .values = input,
                               .mask = ls::no_mask,
                               .advantages = out.any(),
                               .bootstrap = ls::any_view(column)}),
                "needs axes (batch)", "drop its last axis");
  per_token<> narrow(2, 1);
  CHECK_REFUSED(ls::shape_error, run(ls::no_mask, narrow), "give it the same shape");
}

TEST_CASE_FIXTURE(fixture, "an any_view is checked for all that a type would have promised") {
  float one = 0;
  const auto on_device = ls::device_view<float, ax::batch, ax::seq>(input.data(), 2, 3);
  const auto expanded = ls::view<float, ax::batch, ax::seq>::strided(&one, {2, 3}, {0, 0});
  CHECK_REFUSED(ls::argument_error, run(stored(ls::dtype::f64, {2, 3}).any(), out.any()),
                "mask is f64", "bool, uint8");
  CHECK_REFUSED(ls::shape_error, run(stored(ls::dtype::u8, {6}).any(), out.any()), "mask is (6)",
                "(batch, seq)");
  CHECK_REFUSED(ls::argument_error, run(ls::any_view(on_device), out.any()),
                "mask is in device memory");
  CHECK_REFUSED(ls::argument_error, run(ls::no_mask, ls::any_view(std::as_const(input))),
                "advantages is read-only");
  CHECK_REFUSED(ls::argument_error, run(ls::no_mask, expanded), "strides (0, 0)");
  CHECK(out.is_unwritten());
}

TEST_CASE_FIXTURE(fixture,
                  "an output may be an input or interleave with one, but not shift over it") {
  per_token<> wide = rows_of(2, {1, 2, 0, 0, 3, 4, 0, 0});
  const auto left = wide.slice(ax::seq{}, 0, 2);
  const auto run_into = [&](auto advantages, auto returns) {
    ls::gae(exec, {.rewards = left,
                   .values = left,
                   .mask = ls::no_mask,
                   .advantages = advantages,
                   .returns = returns,
                   .lambda = 1});
  };
  const auto right = wide.slice(ax::seq{}, 2, 4);
  CHECK_REFUSED(ls::argument_error, run_into(wide.slice(ax::seq{}, 1, 3), right), "advantages",
                "overlaps rewards");
  CHECK_REFUSED(ls::argument_error, run_into(right, right), "returns", "overlaps advantages");
  run_into(left, right);
  CHECK(values_of(wide) == numbers{2, 0, 3, 2, 4, 0, 7, 4});
}

TEST_CASE_FIXTURE(fixture, "cu_seqlens are checked before any token is touched") {
  CHECK_NOTHROW(run_packed({0, 0, 4, 6}, {0, 0, 4, 6}));
  CHECK_REFUSED(ls::shape_error, run_packed({1, 6}, {1, 6}), "cu_seqlens[0] of rewards is 1");
  CHECK_REFUSED(ls::shape_error, run_packed({0, 9, 6}, {0, 9, 6}), "cu_seqlens[2]", "at least 9");
  CHECK_REFUSED(ls::shape_error, run_packed({0, 7}, {0, 7}), "is 7", "number of tokens is 6");
  CHECK_REFUSED(ls::shape_error, run_packed({}, {}), "(rows + 1)");
  CHECK_REFUSED(ls::shape_error, run_packed({0, 2, 6}, {0, 3, 6}), "cu_seqlens differ");
  const ls::tensor<bool, ax::token> mask(6);
  const auto offsets = flat_of<int>({0, 3, 6});
  CHECK_REFUSED(ls::shape_error, run(ls::packed(mask, offsets), out.any()),
                "all of them padded, or all packed");
}

TEST_CASE_FIXTURE(fixture, "an optional field takes an optional tensor, or none") {
  std::optional<per_token<>> returns(std::in_place, 2, 3);
  ls::gae(exec, {.rewards = input,
                 .values = input,
                 .mask = ls::no_mask,
                 .advantages = out.any(),
                 .returns = returns,
                 .lambda = 1,
                 .bootstrap = std::nullopt});
  CHECK(values_of(*returns) == numbers{6, 5, 3, 15, 11, 6});
}

TEST_CASE_FIXTURE(fixture, "absent rows mean no mask, and are refused where they are required") {
  CHECK_REFUSED(ls::argument_error, run(ls::no_mask, ls::any_rows{.present = false}),
                "advantages is missing");
  run(ls::any_rows{.present = false}, ls::any_rows{.values = out.any()});
  CHECK_CLOSE(out.read()[0], 2 + 0.95 * 3);
}
