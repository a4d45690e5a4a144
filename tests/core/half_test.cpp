#include <algorithm>
#include <cmath>
#include <lockstep/core/half.hpp>

#include "support/check.hpp"

namespace {

/// Decodes by the definition of a binary format.
double decode(unsigned bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits);
  const double fraction = bits & ((1U << fraction_bits) - 1);
  if (exponent == 0) return std::ldexp(fraction, 1 - bias - fraction_bits);
  return std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
}

template <class Half>
void check_every_value(int fraction_bits) {
  const unsigned infinity = 0x7fffU >> fraction_bits << fraction_bits;
  int wrong = 0;
  const auto expect = [&](auto number, unsigned bits) {
    wrong += Half(number).bits() != bits || Half(-number).bits() != (bits | 0x8000U);
  };
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const double value = decode(bits, fraction_bits);
    const double middle = (value + decode(bits + 1, fraction_bits)) / 2;
    wrong += static_cast<double>(Half::from_bits(static_cast<std::uint16_t>(bits))) != value;
    expect(value, bits);
    expect(static_cast<float>(middle), bits + bits % 2);
    expect(std::nextafter(static_cast<float>(middle), 0.0F), bits);
    expect(std::nextafter(static_cast<float>(middle), INFINITY), bits + 1);
    // A trip through float would turn these into ties.
    expect(std::nextafter(middle, 0.0), bits);
    expect(std::nextafter(middle, 1e300), bits + 1);
  }
  expect(INFINITY, infinity);
  expect(1e300, infinity);
  expect(1e-300, 0);
  CHECK(wrong == 0);
  for (const std::uint32_t nan : {0x7fc00000U, 0x7f800001U, 0xffffffffU}) {
    CHECK(std::isnan(static_cast<float>(Half(std::bit_cast<float>(nan)))));
  }
}

}  // namespace

TEST_CASE("bf16 rounds every value and every tie to nearest even") {
  check_every_value<ls::bf16>(7);
}

TEST_CASE("f16 rounds every value and every tie to nearest even") {
  check_every_value<ls::f16>(10);
}

TEST_CASE("a wide integer is rounded once") {
  static_assert(ls::bf16(1.0F).bits() == 0x3f80 && ls::f16(-2).bits() == 0xc000);
  const int64_t tie = (int64_t{257} << 54);
  CHECK(static_cast<double>(ls::bf16(tie)) == std::ldexp(256, 54));
  CHECK(static_cast<double>(ls::bf16(tie + 1)) == std::ldexp(258, 54));
}

TEST_CASE("the limits are the formats' own") {
  using of_f16 = std::numeric_limits<ls::f16>;
  using of_bf16 = std::numeric_limits<ls::bf16>;
  CHECK(numbers{of_f16::max(), of_f16::lowest(), of_f16::min(), of_f16::denorm_min(),
                of_f16::epsilon(),
                of_f16::infinity()} == numbers{65504, -65504, 0x1p-14, 0x1p-24, 0x1p-10, HUGE_VAL});
  CHECK(numbers{of_bf16::max(), of_bf16::min(), of_bf16::epsilon(), of_bf16::infinity()} ==
        numbers{0x1.fep127, 0x1p-126, 0x1p-7, HUGE_VAL});
  CHECK(std::isnan(static_cast<float>(ls::f16(of_bf16::quiet_NaN()))));
  static_assert(of_f16::max_exponent10 == 4 && of_f16::min_exponent10 == -4 &&
                of_bf16::min_exponent == -125);
  CHECK((ls::bf16(256) += 1.5F) == 258.0F);
}
