// The exponential of the kernels that take one of every logit: a table of 2^(i / 8) times a cubic.
// Eight entries fit one AVX2 register, so every instruction set gives the same bits.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/cpu/wide.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

/// 2^(x * scale), in two steps that a loop can pipeline. For products from -120 to 120 the relative
/// error is under 4e-7. The result is exactly 1 at 0, and NaN stays NaN.
template <class V>
class table_exp2 {
 public:
  /// Splits the product into a whole number of eighths and a remainder f.
  LOCKSTEP_INLINE table_exp2(const V& x, float scale) noexcept
      : eighths_(fma(x, scale, shifter)), g_(fma(x, scale, (shifter + offset) - eighths_)) {}

  [[nodiscard]] LOCKSTEP_INLINE V value() const noexcept {
    return power_from_table(table.data(), eighths_) * fma(g_, fma(g_, g_, 6.2324028F), 6.00587034F);
  }

 private:
  /// Adding this rounds to eighths, and leaves their number in the sum's low bits.
  static constexpr float shifter = 0x1.8p20F;
  /// With g = f + offset near f + 1 / ln 2, the minimax cubic for 2^f needs no term in g^2.
  static constexpr float offset = 1.5F;
  /// 2^(i / 8) over the cubic's value at f = 0.
  static constexpr std::array<std::uint32_t, 8> table = [] {
    const float powers[] = {0.0533917807F, 0.058224149F,  0.0634938851F, 0.0692405701F,
                            0.0755073801F, 0.0823413804F, 0.0897939131F, 0.0979209542F};
    std::array<std::uint32_t, 8> bits = {};
    for (std::uint32_t i = 0; i < 8; ++i)
      bits[i] = std::bit_cast<std::uint32_t>(powers[i]) - (i << 20);
    return bits;
  }();

  V eighths_;
  V g_;
};

/// For each group of `run`, in order:
///
///   x = exponents(group);  finish(at, {term(x.first, 2^(x.first * scale)), term(x.second, ...)})
///
/// A processor cannot look far enough ahead to overlap these long chains, so the loop is pipelined.
/// `exponents` runs some groups early, and may get the last group again.
template <class V, class T, class Exponents, class Term, class Finish>
LOCKSTEP_INLINE void for_each_exp2(const wide_run<T>& run, float scale, const Exponents& exponents,
                                   const Term& term, const Finish& finish) noexcept {
  using power = table_exp2<V>;
  if constexpr (V::registers == 1) {
    // Three groups are on their way: `oldest` has its powers, `middle` half, and `newest` none.
    wide<V> oldest = exponents(run.template load<V>(0));
    wide<V> middle = exponents(run.template load<V>(wide_count));
    wide<V> newest = exponents(run.template load<V>(2 * wide_count));
    wide<V> powers{power(oldest.first, scale).value(), power(oldest.second, scale).value()};
    wide<power> halfway{{middle.first, scale}, {middle.second, scale}};
    for (std::int64_t at = 0; at < run.count; at += wide_count) {
      finish(at, wide<V>{term(oldest.first, powers.first), term(oldest.second, powers.second)});
      oldest = middle;
      powers = {halfway.first.value(), halfway.second.value()};
      middle = newest;
      halfway = {{middle.first, scale}, {middle.second, scale}};
      newest = exponents(run.template load<V>(at + 3 * wide_count));
    }
  } else {
    // With too few registers for that, the exponents wait in memory.
    constexpr std::int64_t lead = 4 * wide_count;
    alignas(cache_line) float ring[2 * lead];
    const auto slot = [&](std::int64_t at) { return ring + (at & (2 * lead - 1)); };
    const auto start = [&](std::int64_t at) LOCKSTEP_INLINE_LAMBDA {
      store_wide(exponents(run.template load<V>(at)), slot(at), stores::cached);
    };
    const auto term_at = [&](const float* from) LOCKSTEP_INLINE_LAMBDA {
      const V x = V::load(from);
      return term(x, power(x, scale).value());
    };
    for (std::int64_t at = 0; at < lead && at < run.count; at += wide_count) start(at);
    for (std::int64_t at = 0; at < run.count; at += wide_count) {
      finish(at, wide<V>{term_at(slot(at)), term_at(slot(at) + lane_count)});
      if (at + lead < run.count) start(at + lead);
    }
  }
}

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
