#include <type_traits>

#include "support/arrays.hpp"

using matrix = ls::view<float, ax::batch, ax::seq>;
using const_matrix = ls::view<const float, ax::batch, ax::seq>;
using fixed_matrix = ls::view<float, ax::batch, ax::fixed<ax::seq, 3>>;

static_assert(std::is_trivially_copyable_v<matrix> && std::is_trivially_copyable_v<ls::any_view>);
static_assert(std::is_convertible_v<matrix, const_matrix> &&
              std::is_convertible_v<fixed_matrix, matrix>);
static_assert(!std::is_convertible_v<const_matrix, matrix> &&
              !std::is_convertible_v<matrix, fixed_matrix>);
static_assert(!std::is_convertible_v<matrix, ls::view<float, ax::seq, ax::batch>>);
static_assert(!std::is_convertible_v<matrix, ls::device_view<float, ax::batch, ax::seq>>);
static_assert(!std::is_convertible_v<const per_token<>&, matrix>);
static_assert(ls::dtype_of<const long long> == ls::dtype::i64 &&
              ls::dtype_of<unsigned char> == ls::dtype::u8);

TEST_CASE("slices, selections and permutations borrow the right elements") {
  float memory[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const matrix all(memory, std::size_t{3}, short{4});
  const auto part = all.slice(ax::seq{}, 1, 3).slice(ax::batch{}, 1U, 3L);
  CHECK(part.extent(ax::seq{}) == 2);
  CHECK(part.stride(ax::batch{}) == 4);
  CHECK(&part(1, 0) == memory + 9);
  CHECK((all.is_contiguous() && !part.is_contiguous()));
  CHECK(all.select(ax::seq{}, 2)(1) == 6);
  CHECK(all.select(ax::batch{}, 2).select(ax::seq{}, 1)() == 9);
  CHECK(all.permute(ax::seq{}, ax::batch{})(3, 1) == 7);
  CHECK(matrix::strided(memory, {2, 3}, {1, 4})(1, 2) == 9);
  CHECK(all.slice(ax::batch{}, 3, 3).empty());
}

TEST_CASE("a static extent is supplied, checked, and forgotten by a slice") {
  float memory[6] = {};
  static_assert(fixed_matrix::static_extents[1] == 3);
  CHECK(fixed_matrix(memory, 2).size() == 6);
  CHECK(fixed_matrix(memory, 2, 3).extent(ax::seq{}) == 3);
  static_assert(std::is_same_v<decltype(fixed_matrix().slice(ax::seq{}, 0, 1)), matrix>);
  CHECK(ls::tensor<float, ax::batch, ax::fixed<ax::seq, 3>>(4).size() == 12);
  CHECK_REFUSED(ls::shape_error, fixed_matrix(memory, 3, 2), "'seq' is 2", "fixes it at 3");
}

TEST_CASE("impossible views are refused with their numbers") {
  alignas(8) float memory[4] = {};
  const matrix all(memory, 2, 2);
  CHECK_REFUSED(ls::shape_error, matrix(memory, 2, -1), "(2, -1)", "view_test.cpp:");
  CHECK_REFUSED(ls::shape_error, matrix(memory, int64_t{1} << 32, int64_t{1} << 32), "below 2^63");
  CHECK_REFUSED(ls::shape_error, matrix(memory, int64_t{1} << 31, int64_t{1} << 31), " x 4");
  CHECK_REFUSED(ls::shape_error, matrix(memory, 1, SIZE_MAX), "below 2^63");
  CHECK_REFUSED(ls::shape_error, matrix::strided(memory, {3, 1}, {INT64_MAX / 2, 1}), "below 2^63");
  CHECK_REFUSED(ls::shape_error, matrix::strided(memory, {2, 2}, {-2, 1}), "(-2, 1)");
  CHECK_REFUSED(ls::shape_error, all.slice(ax::seq{}, 1, 3), "[1, 3)", "'seq' spans [0, 2)");
  CHECK_REFUSED(ls::shape_error, per_token<>(int64_t{1} << 30, int64_t{1} << 30),
                "memory available");
  CHECK_REFUSED(ls::argument_error, matrix(nullptr, 1, 1), "data is null");
  CHECK_REFUSED(ls::index_error, all(0, 2), "index 2", "'seq' of extent 2");
  CHECK_REFUSED(ls::index_error, all(-1, 0), "index -1", "'batch'");
  const shape extents = {1};
  const auto* const odd = reinterpret_cast<const char*>(memory) + 3;
  CHECK_REFUSED(ls::argument_error, ls::any_view({odd, ls::dtype::bf16, extents}),
                "misaligned by 1");
  CHECK_REFUSED(ls::argument_error, ls::any_view({.data = memory, .extents = extents}),
                "type is missing");
  CHECK_REFUSED(ls::argument_error, ls::any_view({memory, ls::dtype{27}, extents}), "type is 27");
  const shape nine_axes(9, 1);
  CHECK_REFUSED(ls::error, ls::any_view({memory, ls::dtype::f32, nine_axes}), "8");
  CHECK(matrix(nullptr, 0, 5).empty());
}

TEST_CASE("a tensor is zeroed and aligned, copies deeply, and moves without moving its elements") {
  per_token<> first(2, 3);
  CHECK(values_of(first) == numbers(6, 0));
  CHECK(reinterpret_cast<std::uintptr_t>(first.data()) % 256 == 0);
  const matrix lent = first;
  const per_token<> copy = first;
  first(1, 2) = 7;
  const per_token<> moved = std::move(first);
  CHECK((lent(1, 2) == 7 && copy(1, 2) == 0 && moved.data() == lent.data()));
  CHECK((per_token<>().empty() && ls::tensor<int>().size() == 1));
}

TEST_CASE("any_view keeps type, shape, space and constness") {
  const per_token<ls::bf16> constant(2, 3);
  const ls::any_view erased = constant;
  CHECK(erased.type() == ls::dtype::bf16);
  CHECK(erased.size_bytes() == 12);
  CHECK(erased.shape_text() == "(batch=2, seq=3)");
  CHECK_FALSE(erased.is_writable());
  int element = 0;
  const ls::any_view on_device = ls::device_view<int, ax::flat>(&element, 1);
  CHECK((on_device.space() == ls::memory_space::device && on_device.is_writable()));
}
