// Overlap is decided from the strides. The reference lists every byte.
#include <algorithm>
#include <lockstep/reduce/detail/list_checks.hpp>
#include <set>

#include "support/allocations.hpp"
#include "support/arrays.hpp"

namespace {

using ls::any_view;
using ls::dtype;

/// The views of these tests are never read, so they may reach far past this.
std::byte* origin() {
  alignas(8) static std::byte memory[8];
  return memory;
}

any_view view_at(int64_t element, const shape& extents, const shape& strides,
                 dtype type = dtype::f32) {
  return any_view(ls::any_view_args{.data = origin() + element * ls::size_of(type),
                                    .type = type,
                                    .extents = extents,
                                    .strides = strides});
}

any_view random_view(dice& random, int64_t most_extent, int64_t most_offset, int64_t period) {
  shape extents;
  shape strides;
  for (int64_t axis = random.between(0, 4); axis > 0; --axis) {
    extents.push_back(random.one_in(40) ? 0 : random.between(1, most_extent));
    strides.push_back(random.one_in(2) ? period * random.between(1, 5) : random.between(0, 13));
  }
  return view_at(random.between(0, most_offset), extents, strides,
                 random.pick({dtype::u8, dtype::bf16, dtype::f32, dtype::f32, dtype::i64}));
}

std::set<int64_t> bytes_in(const any_view& values) {
  std::set<int64_t> all;
  const int64_t size = ls::size_of(values.type());
  for (int64_t index = 0; index < values.size(); ++index) {
    int64_t at = static_cast<const std::byte*>(values.data()) - origin();
    int64_t rest = index;
    for (std::size_t axis = 0; axis < values.extents().size(); ++axis) {
      at += rest % values.extents()[axis] * values.strides()[axis] * size;
      rest /= values.extents()[axis];
    }
    for (int64_t byte = 0; byte < size; ++byte) all.insert(at + byte);
  }
  return all;
}

bool share_a_byte(const std::set<int64_t>& a, const std::set<int64_t>& b) {
  return std::ranges::any_of(a, [&](int64_t byte) { return b.contains(byte); });
}

std::vector<bool> repeats_in(const std::vector<any_view>& list) {
  return ls::detail::find_repeats({"test", {}}, list,
                                  [](std::size_t at) { return std::to_string(at); });
}

}  // namespace

TEST_CASE("overlap agrees with listing every byte, for any dtypes, axes and strides") {
  dice random(3);
  int overlaps = 0;
  constexpr int rounds = 10000;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const int64_t period = random.between(2, 24);
    const any_view a = random_view(random, 5, 20, period);
    const any_view b = random_view(random, 5, 20, period);
    const auto ours = bytes_in(a);
    const bool expected = share_a_byte(ours, bytes_in(b));
    overlaps += expected ? 1 : 0;
    REQUIRE(ls::detail::overlap(a, b) == expected);
    REQUIRE(ls::detail::repeats_elements(a) == (std::ssize(ours) < a.size_bytes()));
  }
  CHECK((overlaps > rounds / 5 && overlaps < rounds * 4 / 5));
}

TEST_CASE("a list's repeats and overlaps are those of every pair") {
  dice random(4);
  for (int round = 0; round < 300; ++round) {
    CAPTURE(round);
    const int64_t period = random.between(8, 60);
    std::vector<any_view> list;
    std::vector<bool> repeated;
    std::set<int64_t> taken;
    for (int tried = 0; tried < 20; ++tried) {
      const bool repeats = !list.empty() && random.one_in(6);
      const any_view next =
          repeats ? list[static_cast<std::size_t>(random.between(0, std::ssize(list) - 1))]
                  : random_view(random, 3, 150, period);
      const auto is_next = [&](const any_view& each) {
        return next.size() > 0 && ls::detail::same_elements(each, next);
      };
      const bool clashes =
          std::ranges::none_of(list, is_next) && share_a_byte(bytes_in(next), taken);
      if (clashes) {
        auto with_next = list;
        with_next.insert(with_next.begin() + random.between(0, std::ssize(list)), next);
        CHECK_REFUSED(ls::argument_error, repeats_in(with_next), "overlaps");
        continue;
      }
      for (std::size_t at = 0; at < list.size(); ++at)
        repeated[at] = repeated[at] || is_next(list[at]);
      list.push_back(next);
      repeated.push_back(false);
      taken.merge(bytes_in(next));
    }
    REQUIRE(repeats_in(list) == repeated);
  }
}

TEST_CASE("interleaved views take no memory, whatever their size") {
  for (const int64_t rows : {int64_t{100}, int64_t{1} << 40}) {
    const auto channel = [&](int64_t at) { return view_at(at, {rows, 1000}, {4004, 4}); };
    const any_view first = channel(0);
    const any_view second = channel(1);
    const any_view later = channel(4004 * (rows - 1) + 3996);
    const any_view odd = view_at(1, {rows}, {6});
    const any_view woven = view_at(0, {2, rows}, {3, 2});
    const auto before = allocations_on_this_thread;
    const bool is_right = !ls::detail::overlap(first, second) &&
                          ls::detail::overlap(first, later) && !ls::detail::overlap(first, odd) &&
                          !ls::detail::repeats_elements(woven);
    const auto allocated = allocations_on_this_thread - before;
    REQUIRE(allocated == 0);
    CHECK(is_right);
  }

  // Every pair of these would be 5e9 tests.
  constexpr int64_t width = 100000;
  std::vector<any_view> columns;
  columns.reserve(width + 1);
  for (int64_t at = 0; at < width; ++at)
    columns.push_back(view_at(at * 7 % width, {3, 50}, {64 * width, width}));
  CHECK(repeats_in(columns) == std::vector<bool>(width, false));
  columns[0] = view_at(0, {25}, {2 * width});  // The lowest has a stride that parts no others.
  CHECK(repeats_in(columns) == std::vector<bool>(width, false));
  columns.push_back(view_at(width + 7, {2}, {width}));
  CHECK_REFUSED(ls::argument_error, repeats_in(columns), "100000 is in memory that overlaps 1;");
}
