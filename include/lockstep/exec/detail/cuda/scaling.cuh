// Multiplying floats as they are copied, for a mean or for clipping.
#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/exec/detail/cuda/real_word.cuh"
#include "lockstep/exec/detail/cuda/tile.cuh"

namespace lockstep::detail {

/// The product is taken in double. So a factor under float's range works, and one of 2^k / n gives
/// the correctly rounded quotient.
struct scaling {
  double factor = 1;  ///< With 1 every bit is kept.

  [[nodiscard]] LOCKSTEP_DEVICE bool is_none() const { return factor == 1; }

  [[nodiscard]] LOCKSTEP_DEVICE double of(double value) const { return value * factor; }

  /// For a result of type `to`. Only a mean has a factor above 1. It overflows only by rounding, so
  /// it saturates.
  [[nodiscard]] LOCKSTEP_DEVICE float of(float value, dtype to) const {
    const float largest =
        to == dtype::f16 ? 65504.0F : (to == dtype::bf16 ? 0x1.fep127F : 0x1.fffffep127F);
    const float limit = factor > 1 ? largest : INFINITY;
    const auto product = static_cast<float>(of(double{value}));
    return ::fabsf(value) < INFINITY ? ::fminf(::fmaxf(product, -limit), limit) : product;
  }

  /// Scales a tile whose words hold whole elements of `type`.
  template <class Tile>
  LOCKSTEP_DEVICE void apply(Tile& values, dtype type, dtype to) const {
    if (is_none()) return;
    if (type == dtype::f64) {
#pragma unroll
      for (int i = 0; i < 2 * Tile::steps; ++i) {
        std::uint32_t* const pair = values.step[i / 2].word + i % 2 * 2;
        const auto bits = bit_cast<std::uint64_t>(of(double_of(pair[0], pair[1])));
        pair[0] = static_cast<std::uint32_t>(bits);
        pair[1] = static_cast<std::uint32_t>(bits >> 32);
      }
      return;
    }
    visit_real_word(type, [&]<class Word>(Word) {
#pragma unroll
      for (int i = 0; i < 4 * Tile::steps; ++i) {
        std::uint32_t& word = values.step[i / 4].word[i % 4];
        word = Word::join(of(Word::get(word, 0), to), of(Word::get(word, Word::count - 1), to));
      }
    });
  }
};

}  // namespace lockstep::detail
