#include <lockstep/interop/mdspan.hpp>

#include "interop/either_mdspan.hpp"
#include "interop/positions.hpp"

namespace {

template <class T, class Layout = md::layout_right>
using md_matrix = md::mdspan<T, md::dextents<int, 2>, Layout>;

/// One axis that starts at the buffer's third element, and steps by `step`.
struct shifted_layout {
  template <class Extents>
  struct mapping : md::layout_right::mapping<Extents> {
    using layout_type = shifted_layout;
    int step;

    int operator()(int index) const { return 2 + index * step; }
    [[nodiscard]] int stride(std::size_t /*axis*/) const { return step; }
    [[nodiscard]] int required_span_size() const { return 6; }
  };
};

}  // namespace

TEST_CASE("an mdspan lends a view with its own layout") {
  std::vector<int> positions(6, -1);
  const auto mask =
      ls::as_view<ax::batch, ax::seq>(md_matrix<const int>(row_major_mask.data(), 2, 3));
  static_assert(std::is_same_v<decltype(mask), const ls::view<const int, ax::batch, ax::seq>>);
  CHECK(mask.data() == row_major_mask.data());
  const md_matrix<int, md::layout_left> by_column(positions.data(), 2, 3);
  number_tokens({.mask = mask, .positions = ls::as_view<ax::batch, ax::seq>(by_column)});
  CHECK(std::ranges::equal(positions, column_major_positions));

  const md::layout_stride::mapping<md::dextents<int, 2>> gaps(md::dextents<int, 2>(2, 2),
                                                              md::array<int, 2>{4, 1});
  const md_matrix<int, md::layout_stride> strided(positions.data(), gaps);
  const ls::device_view<int, ax::batch, ax::seq> claimed =
      ls::as_device_view<ax::batch, ax::seq>(strided);
  CHECK(claimed.data() == positions.data());
  CHECK_LAYOUT(claimed, 2, 2, 4, 1);

  CHECK(&ls::as_view<>(md::mdspan<int, md::extents<int>>(&positions[4]))() == &positions[4]);
  CHECK(ls::as_view<ax::batch, ax::seq>(md_matrix<int>(nullptr, 3, 0)).extent(ax::batch{}) == 3);
}

TEST_CASE("an mdspan's offset, strides and static extents are checked") {
  int values[6] = {};
  using three = md::extents<int, 3>;
  const auto stepping = [&](int step) {
    return md::mdspan<int, three, shifted_layout>(values, shifted_layout::mapping<three>{{}, step});
  };
  CHECK(ls::as_view<ax::fixed<ax::vocab, 3>>(stepping(1)).data() == &values[2]);
  CHECK_REFUSED(ls::shape_error, ls::as_view<ax::flat>(stepping(-1)),
                "as_view: the list of strides is (-1) but strides must be 0 or more",
                "mdspan_test.cpp");
  CHECK_REFUSED(ls::shape_error, (ls::as_view<ax::fixed<ax::vocab, 4>>(stepping(1))),
                "'vocab' is 3", "fixes it at 4", "mdspan_test.cpp");
}

#if defined(CCCL_VERSION) && CCCL_VERSION >= 3001000
template <template <class...> class Mdspan>
using view_from =
    decltype(ls::as_view<ax::flat>(std::declval<Mdspan<int, cuda::std::dextents<int, 1>>>()));
static_assert(std::is_same_v<view_from<cuda::host_mdspan>, ls::view<int, ax::flat>>);
static_assert(std::is_same_v<view_from<cuda::device_mdspan>, ls::device_view<int, ax::flat>>);
static_assert(std::is_same_v<view_from<cuda::managed_mdspan>, ls::device_view<int, ax::flat>>);
#endif
