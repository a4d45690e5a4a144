#include <cfloat>
#include <cmath>
#include <lockstep/core/detail/exact_sum.hpp>

#include "support/arrays.hpp"

namespace {

double sum_of(const numbers& terms) {
  ls::detail::exact_sum sum;
  for (const double term : terms) sum.add(term);
  return sum.value();
}

double any_double(dice& random, int spread) {
  return std::ldexp(random.uniform(-1, 1), static_cast<int>(random.between(-spread - 50, spread)));
}

}  // namespace

TEST_CASE("two terms give the hardware's correctly rounded sum, over the whole range") {
  dice random(1);
  int wrong = 0;
  for (int i = 0; i < 20000; ++i) {
    const double a = any_double(random, 1023);
    const double b = i % 2 == 0 ? a * any_double(random, 5) : any_double(random, 1023);
    wrong += sum_of({a, b}) != a + b;
  }
  CHECK(wrong == 0);
}

TEST_CASE("huge terms cancel in any order and grouping, and leave the small ones whole") {
  dice random(2);
  for (int round = 0; round < 200; ++round) {
    ls::detail::exact_sum parts[3];
    int64_t small_total = 0;
    for (int i = 0; i < 50; ++i) {
      const double huge = any_double(random, 1000);
      const int64_t small = random.between(-(int64_t{1} << 52), int64_t{1} << 52);
      small_total += small;
      for (const double term : {huge, static_cast<double>(small), -huge}) {
        parts[random.between(0, 2)].add(term);
      }
    }
    parts[1].merge(parts[2]);
    parts[0].merge(parts[1]);
    REQUIRE(parts[0].value() == static_cast<double>(small_total));
  }
}

TEST_CASE("ties, overflow and non-finite terms") {
  CHECK(sum_of({}) == 0);
  CHECK(sum_of({1, 0x1p-53}) == 1);
  CHECK(sum_of({1, 0x1p-53, 0x1p-1074}) == 1 + 0x1p-52);
  CHECK(sum_of({-1, -0x1p-53, 0x1p-1074}) == -1);
  CHECK(sum_of({DBL_MAX, DBL_MAX, -DBL_MAX}) == DBL_MAX);
  CHECK(std::isinf(sum_of({DBL_MAX, DBL_MAX})));
  CHECK(sum_of({1, -HUGE_VAL}) == -HUGE_VAL);
  CHECK(std::isnan(sum_of({HUGE_VAL, -HUGE_VAL})));
  CHECK(std::isnan(sum_of({1, std::nan("")})));
}

TEST_CASE("a product is added unrounded") {
  ls::detail::exact_sum sum;
  sum.add_product(1 + 0x1p-40, 1 - 0x1p-40);
  sum.add(-1);
  CHECK(sum.value() == -0x1p-80);
}
