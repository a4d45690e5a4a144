#include <array>
#include <lockstep/tensor/as_view.hpp>
#include <span>

#include "interop/positions.hpp"

TEST_CASE("a contiguous range lends a view of its own memory") {
  std::vector<int> positions(6, -1);
  const auto mask = ls::as_view<ax::batch, ax::seq>(row_major_mask, 2, 3U);
  static_assert(std::is_same_v<decltype(mask), const ls::view<const int, ax::batch, ax::seq>>);
  CHECK(mask.data() == row_major_mask.data());
  CHECK_LAYOUT(mask, 2, 3, 3, 1);
  number_tokens(
      {.mask = mask, .positions = ls::as_view<ax::batch, ax::seq>(std::span(positions), 2, 3)});
  CHECK(std::ranges::equal(positions, row_major_positions));

  float plain[4] = {};
  std::array<ls::bf16, 2> halves = {};
  ls::tensor<float, ax::flat> owner(6);
  std::vector<double> none;
  CHECK(ls::as_view<ax::flat>(plain).data() == &plain[0]);
  CHECK_LAYOUT(ls::as_view<ax::flat>(halves), 2, 1);
  CHECK(&ls::as_view<ax::batch, ax::seq>(owner, 3, 2)(2, 1) == &owner(5));
  CHECK(ls::as_view<ax::flat>(none, 0).empty());
  CHECK(ls::as_view<ax::batch, ax::seq>(none, 0, 5).extent(ax::seq{}) == 5);

  const std::span<float> shallow(plain);
  static_assert(
      std::is_same_v<decltype(ls::as_view<ax::flat>(shallow)), ls::view<float, ax::flat>>);
  const ls::device_view<float, ax::flat> claimed = ls::as_device_view<ax::flat>(shallow);
  CHECK(claimed.data() == &plain[0]);
}

TEST_CASE("extents that do not cover a range are refused") {
  std::vector<float> six(6);
  std::vector<float> none;
  const int line = __LINE__ + 1;
  const auto body = [&] { static_cast<void>(ls::as_view<ax::batch, ax::seq>(six, 2, 2)); };
  const auto thrown = thrown_by<ls::shape_error>(body);
  CHECK(std::string(thrown.what()) ==
        "lockstep::as_view: the shape is (batch=2, seq=2) but source holds 6 elements; view all of "
        "it, and slice the view (called at ranges_test.cpp:" +
            std::to_string(line) + ")");
  CHECK_REFUSED(ls::shape_error, ls::as_view<ax::flat>(none, 1), "(flat=1)", "holds 0 elements");
  CHECK_REFUSED(ls::shape_error, (ls::as_device_view<ax::batch, ax::seq>(six, -2, -3)),
                "as_device_view", "(-2, -3)", "0 or more");
  CHECK_REFUSED(ls::shape_error, (ls::as_view<ax::fixed<ax::vocab, 5>>(six)), "'vocab' is 6",
                "fixes it at 5", "ranges_test.cpp");
}

TEST_CASE("an any_view becomes a typed view only if all that the type promises holds") {
  ls::tensor<float, ax::batch, ax::seq> owner(2, 3);
  const ls::any_view erased = owner.view().permute(ax::seq{}, ax::batch{});
  const auto typed = ls::as_view<float, ax::seq, ax::batch>(erased);
  CHECK(typed.data() == owner.data());
  CHECK_LAYOUT(typed, 3, 2, 1, 3);

  CHECK_REFUSED(ls::argument_error, (ls::as_view<ls::bf16, ax::seq, ax::batch>(erased)),
                "source is f32; the view needs bf16, so convert it", "ranges_test.cpp");
  CHECK_REFUSED(ls::shape_error, (ls::as_view<float, ax::token>(erased)),
                "source is (seq=3, batch=2) but the view has axes (token); name one axis");
  CHECK_REFUSED(ls::argument_error, (ls::as_device_view<float, ax::seq, ax::batch>(erased)),
                "as_device_view: source is in host memory; the view needs device memory");
  const ls::any_view constant = std::as_const(owner);
  CHECK(ls::as_view<const float, ax::batch, ax::seq>(constant).data() == owner.data());
  CHECK_REFUSED(ls::argument_error, (ls::as_view<float, ax::batch, ax::seq>(constant)),
                "source is read-only", "ask for const elements");
}

TEST_CASE("a tensor takes its extents in braces") {
  using matrix = ls::tensor<float, ax::batch, ax::seq>;
  const std::size_t rows = row_major_mask.size();
  const matrix zeros({2, 3});
  CHECK_LAYOUT(zeros.view(), 2, 3, 3, 1);
  CHECK(matrix({rows, rows}).size() == 36);
  CHECK(matrix({int64_t{2}, 4}).extent(ax::seq{}) == 4);
  CHECK(matrix({int64_t{2}, int64_t{5}}).size() == 10);
  CHECK(ls::tensor<float, ax::flat>({7}).size() == 7);
  CHECK_REFUSED(ls::shape_error, matrix({2, -3}), "(2, -3)", "ranges_test.cpp");
}
