// Complex numbers, bytes and float8: the calls that move them, and those that refuse them. The
// conformance suite takes them through every collective.
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstring>
#include <lockstep/comm/run_threads.hpp>
#include <lockstep/pack/pack.hpp>
#include <lockstep/pack/padding.hpp>
#include <lockstep/reduce/coalesced.hpp>
#include <lockstep/reduce/collectives.hpp>
#include <lockstep/reduce/norm.hpp>
#include <lockstep/reduce/uneven.hpp>
#include <lockstep/rl/whiten.hpp>

#include "support/check.hpp"

using ls::dtype;

static_assert(static_cast<int>(dtype::f64) == 12);
static_assert(ls::dtype_of<const std::complex<float>> == dtype::complex64);
static_assert(ls::dtype_of<std::byte> == dtype::byte);
static_assert(ls::dtype_of<__nv_fp8_e4m3> == dtype::f8_e4m3fn);
static_assert(ls::name_of(ls::dtype_of<ls::f8_e4m3b11fnuz>) == "f8_e4m3b11fnuz");
static_assert(size_of(dtype::complex32) == 4 && size_of(dtype::bcomplex32) == 4 &&
              size_of(dtype::complex64) == 8 && size_of(dtype::complex128) == 16 &&
              size_of(dtype::byte) == 1 && size_of(dtype::f8_e4m3b11fnuz) == 1);
static_assert(!ls::element<std::complex<long double>>);
static_assert(!std::is_convertible_v<std::byte, ls::real>);

namespace {

template <class T>
numbers decoded(std::initializer_list<std::uint8_t> codes) {
  numbers values;
  for (const std::uint8_t code : codes) values.push_back(static_cast<float>(T{code}));
  return values;
}

/// Complex numbers in an array of their parts, from part `first` on: at an odd one they have only
/// the parts' alignment.
template <class Part>
ls::any_view pairs(flat<Part>& parts, int64_t first, const std::vector<int64_t>& extents,
                   const std::vector<int64_t>& strides = {}) {
  return ls::any_view({.data = parts.data() + first,
                       .type = sizeof(Part) == 4 ? dtype::complex64 : dtype::complex128,
                       .extents = extents,
                       .strides = strides,
                       .space = test_space::value,
                       .writable = true});
}

ls::any_view as(dtype type, const ls::any_view& bytes) {
  return ls::any_view({bytes.data(), type, bytes.extents(), {}, bytes.space(), true});
}

}  // namespace

TEST_CASE("each float8 has the values of its definition") {
  constexpr double inf = HUGE_VAL;
  const double nan = std::nan("");
  const auto check = [](const numbers& got, const numbers& wanted) { CHECK_CLOSE(got, wanted, 0); };
  check(decoded<ls::f8_e4m3fn>({0x38, 0xb8, 0x7e, 0x01, 0x80, 0xff}), {1, -1, 448, 0x1p-9, 0, nan});
  check(decoded<ls::f8_e4m3fnuz>({0x40, 0xff, 0x01, 0x80}), {1, -240, 0x1p-10, nan});
  check(decoded<ls::f8_e5m2>({0x3c, 0x7b, 0x01, 0xfc, 0x7d}), {1, 57344, 0x1p-16, -inf, nan});
  check(decoded<ls::f8_e5m2fnuz>({0x40, 0x7f, 0x01, 0x80}), {1, 57344, 0x1p-17, nan});
  check(decoded<ls::f8_e8m0fnu>({0x7f, 0xfe, 0x01, 0xff}), {1, 0x1p127, 0x1p-126, nan});
  check(decoded<ls::f8_e5m3fnu>({0x78, 0xfe, 0x01, 0xff}), {1, 114688, 0x1p-17, nan});
  check(decoded<ls::f8_e3m4>({0x30, 0x6f, 0x01, 0x70}), {1, 15.5, 0x1p-6, inf});
  check(decoded<ls::f8_e4m3>({0x38, 0x77, 0x78, 0x7e}), {1, 240, inf, nan});
  check(decoded<ls::f8_e4m3b11fnuz>({0x58, 0x7f, 0x01, 0x80}), {1, 30, 0x1p-13, nan});
}

TEST_CASE_TEMPLATE("strided complex numbers are packed and padded whole", Part, float, double) {
  test_executor exec = default_executor();
  auto parts = flat_of<Part>({9, 1, 2, 9, 9, 3, 4, 9, 9, 5, 6, 9});
  const ls::any_view values = pairs(parts, 1, {3}, {2});
  const ls::pack_layout layout = ls::make_layout({values});
  flat<Part> buffer(static_cast<std::size_t>(layout.bytes()) / sizeof(Part));
  ls::pack(exec, {values}, {layout, buffer});
  CHECK(numbers(buffer.begin(), buffer.begin() + 6) == numbers{1, 2, 3, 4, 5, 6});
  auto back = flat_of<Part>(numbers(12, 9));
  ls::unpack(exec, {pairs(back, 1, {3}, {2})}, {layout, buffer});
  CHECK(values_of(back) == values_of(parts));

  const auto mask = rows_of<bool>(2, {0, 1, 1, 1});
  const auto cu_seqlens = flat_of<int>({0, 1, 3});
  auto padded = flat_of<Part>(numbers(10, 9));
  const ls::any_view rows = pairs(padded, 1, {2, 2});
  for (const double pad : {0.0, -7.0}) {
    ls::restore_padding(exec, ls::packed(values, cu_seqlens), {mask, rows, pad});
    CHECK(values_of(padded) == numbers{9, pad, 0, 1, 2, 3, 4, 5, 6, 9});
  }
  back = flat_of<Part>(numbers(12, 9));
  ls::remove_padding(exec, rows, {mask, ls::packed(pairs(back, 1, {3}, {2}), cu_seqlens)});
  CHECK(values_of(back) == values_of(parts));
}

TEST_CASE("a float8 is padded with the encoding of a value that it holds") {
  test_executor exec = default_executor();
  auto codes = flat_of<std::uint8_t>({0x7e});
  const auto cu_seqlens = flat_of<int>({0, 1});
  per_token<std::uint8_t> out(1, 2);
  const auto padding = [&](dtype type, double value) {
    ls::restore_padding(exec, ls::packed(as(type, codes), cu_seqlens),
                        {.out = as(type, out), .pad_value = value});
    return values_of(out);
  };
  CHECK(padding(dtype::f8_e4m3fn, -1) == numbers{0x7e, 0xb8});
  CHECK(padding(dtype::f8_e5m2, -HUGE_VAL) == numbers{0x7e, 0xfc});
  CHECK(padding(dtype::f8_e4m3fnuz, std::nan("")) == numbers{0x7e, 0x80});
  CHECK(padding(dtype::f8_e8m0fnu, 0) == numbers{0x7e, 0});
  CHECK(padding(dtype::byte, 255) == numbers{0x7e, 255});
  CHECK_REFUSED(ls::argument_error, padding(dtype::f8_e4m3fn, -100),
                "pad_value is -100; give a value that f8_e4m3fn can hold");
  CHECK_REFUSED(ls::argument_error, padding(dtype::byte, 256), "that byte can hold");
}

TEST_CASE("arithmetic that a dtype lacks is refused, even in a world of one") {
  test_executor exec = default_executor();
  auto parts = flat_of({1, 2, 3, 4});
  per_token<std::uint8_t> codes(1, 4);
  const ls::any_view waves = pairs(parts, 0, {2});
  const ls::any_view narrow = as(dtype::f8_e5m2, codes);
  CHECK_REFUSED(ls::argument_error, ls::all_reduce(exec, ls::local, narrow),
                "values is f8_e5m2; that type can be moved but not reduced");
  CHECK_REFUSED(ls::argument_error, ls::reduce(exec, ls::local, waves, {ls::op::product}),
                "op is product; values is complex64, so give sum or mean");
  CHECK_REFUSED(ls::argument_error,
                ls::reduce_scatter(exec, ls::local, waves, {waves, ls::op::logical_or}),
                "values is complex64");
  CHECK_REFUSED(ls::argument_error,
                ls::all_reduce_coalesced(exec, ls::local, {waves, as(dtype::byte, codes)}),
                "tensors[1] is byte", "convert it to uint8");
  CHECK_REFUSED(ls::argument_error, ls::whiten(exec, ls::local, {narrow, ls::no_mask, narrow}),
                "f8_e5m2");
  CHECK_REFUSED(ls::argument_error, ls::gradient_norm(exec, ls::local, {.sharded = {waves}}),
                "complex64");
  flat<float> buffer(8);
  const ls::pack_layout floats = ls::make_layout({parts});
  CHECK_REFUSED(ls::argument_error, ls::pack(exec, {narrow}, {floats, buffer}),
                "is f8_e5m2; its slot holds f32");
  CHECK(values_of(parts) == numbers{1, 2, 3, 4});
}

#if !defined(LOCKSTEP_TEST_ON_CUDA)
TEST_CASE("typed float8, complex and byte operands cross ranks, and match only their own dtype") {
  ls::run_threads(2, [](ls::communicator& comm) {
    ls::cpu_executor exec;
    const std::vector<ls::f8_e4m3fn> sent = {{0x38}, {0xb8}, {0x7e}, {0x01}, {0x80}};
    std::vector<ls::f8_e4m3fn> weights = comm.rank() == 0 ? sent : decltype(weights)(5);
    flat<float> scale = flat_of({comm.rank() == 0 ? 0.5 : 0});
    ls::broadcast_coalesced(exec, comm, {ls::as_view<ax::flat>(weights), scale});
    EXPECT(std::memcmp(weights.data(), sent.data(), 5) == 0 && scale(0) == 0.5F);

    std::vector<std::byte> blob(3, static_cast<std::byte>(comm.rank()));
    ls::broadcast(exec, comm, blob, {.root = 1});
    EXPECT(blob == std::vector(3, std::byte{1}));
    std::vector<std::complex<double>> waves = {{1.0 + comm.rank(), -4.0 * comm.rank()}};
    ls::all_reduce(exec, comm, waves, {.op = ls::op::mean});
    EXPECT(waves[0] == std::complex(1.5, -2.0));
    waves.resize(comm.rank() == 0 ? 1 : 2);
    const auto longer =
        ls::pad_to_common(exec, comm, ls::as_view<ax::flat>(waves), {.pad_value = 3});
    EXPECT(longer(0) == waves[0] && longer(1) == std::complex(comm.rank() == 0 ? 3.0 : 0.0));
  });
  const auto differ = [](ls::communicator& comm) {
    ls::cpu_executor exec;
    flat<std::uint8_t> codes(2);
    ls::broadcast(exec, comm, as(comm.rank() == 0 ? dtype::f8_e4m3fn : dtype::f8_e4m3fnuz, codes));
  };
  CHECK_REFUSED(ls::collective_mismatch, ls::run_threads(2, differ), "f8_e4m3fn [2]",
                "f8_e4m3fnuz [2]");
}
#endif
