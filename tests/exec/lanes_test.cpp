#include <cmath>
#include <lockstep/exec/cpu_executor.hpp>
#include <lockstep/exec/detail/cpu/copy.hpp>
#include <lockstep/exec/detail/cpu/table_exp.hpp>
#include <lockstep/exec/detail/math/exp.hpp>

#include "support/arrays.hpp"

using namespace ls::detail;

namespace {

struct exp_kernel {
  template <class V>
  static LOCKSTEP_INLINE void run(const float* x, float* power, float* value, float* excess,
                                  float* tabled) {
    table_exp2<V>(V::load(x), 1.5F).value().store(tabled);
    exp2_of_product<V>(-abs(V::load(x)), 1.0F).store(power);
    const auto terms = exp_with_excess(V::load(x));
    terms.value.store(value);
    terms.excess.store(excess);
  }
};

struct exp_results {
  float power[16];
  float value[16];
  float excess[16];
  float tabled[16];

  explicit exp_results(const float* x) {
    run_kernel<exp_kernel>(ls::cpu_executor().simd(), x, +power, +value, +excess, +tabled);
  }
};

/// Converts `from` by the lanes, in both ways of storing, and counts where the scalar code differs.
template <class To, class From>
int count_differences(const std::vector<From>& from) {
  int wrong = 0;
  for (const stores mode : {stores::cached, stores::streaming}) {
    std::vector<To> to(from.size());
    copy_run(ls::cpu_executor().simd(), {reinterpret_cast<std::byte*>(to.data()), ls::dtype_of<To>},
             {reinterpret_cast<std::byte*>(const_cast<From*>(from.data())), ls::dtype_of<From>},
             std::ssize(from), mode);
    finish_streaming();
    for (std::size_t i = 0; i < from.size(); ++i) {
      const auto expected = static_cast<float>(To(static_cast<float>(from[i])));
      wrong +=
          std::bit_cast<unsigned>(static_cast<float>(to[i])) != std::bit_cast<unsigned>(expected);
    }
  }
  return wrong;
}

template <class Half>
void check_conversions() {
  std::vector<Half> halves;
  std::vector<float> floats;
  for (unsigned bits = 0; bits <= 0xffff; ++bits) {
    halves.push_back(Half::from_bits(static_cast<std::uint16_t>(bits)));
    for (const unsigned low :
         {0U, 1U, 0xfffU, 0x1000U, 0x1001U, 0x3000U, 0x7fffU, 0x8000U, 0x8001U}) {
      floats.push_back(std::bit_cast<float>(bits << 16 | low));
    }
  }
  CHECK(count_differences<float>(halves) == 0);
  CHECK(count_differences<Half>(floats) == 0);
}

}  // namespace

TEST_CASE("the exponentials keep their stated errors") {
  dice random(4);
  double worst[4] = {};
  for (int round = 0; round < 20000; ++round) {
    float x[16];
    for (float& each : x)
      each = static_cast<float>(random.uniform(-80, 80) * random.pick({1.0, 1e-2, 1e-6}));
    const exp_results got(x);
    for (int i = 0; i < 16; ++i) {
      const long double at = x[i];
      const long double errors[] = {
          got.power[i] / std::exp2(-std::abs(at)), got.value[i] / std::exp(at),
          got.excess[i] / (std::expm1(at) - at), got.tabled[i] / std::exp2(1.5L * at)};
      for (int k = 0; k < 4; ++k) {
        const auto error = static_cast<double>(std::abs(errors[k] - 1));
        if (!(error <= worst[k])) worst[k] = error;
      }
    }
  }
  CHECK(worst[0] < 2.5e-7);
  CHECK(worst[1] < 3e-7);
  CHECK(worst[2] < 2e-6);
  CHECK(worst[3] < 4e-7);
}

TEST_CASE("the exponentials at their edges") {
  const float x[16] = {0, NAN, 80, -80};
  const exp_results got(x);
  CHECK((got.power[0] == 1 && got.value[0] == 1 && got.excess[0] == 0));
  CHECK((std::isnan(got.power[1]) && std::isnan(got.value[1]) && std::isnan(got.excess[1])));
  CHECK((got.tabled[0] == 1 && std::isnan(got.tabled[1])));
  CHECK_CLOSE(got.value[2], std::exp(80));
  CHECK_CLOSE(got.value[3] * std::exp(80), 1);
}

TEST_CASE("the lanes round bf16 as the scalar type does") { check_conversions<ls::bf16>(); }

TEST_CASE("the lanes round f16 as the scalar type does") { check_conversions<ls::f16>(); }
