// The 8-bit floating-point storage types. lockstep moves them, and does no arithmetic on them.
#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"
#include "lockstep/core/detail/float8_formats.hpp"

namespace lockstep {

/// An 8-bit float. It converts to float exactly, and is made only from its encoding.
template <class Format>
struct float8 {
  std::uint8_t bits;

  constexpr explicit operator float() const noexcept { return Format::widen(bits); }
};

// The names are PyTorch's and DLPack's: the bits of the exponent and of the fraction, then `fn` for
// no infinity, `uz` for no negative zero, and `u` for no sign.

/// Up to 448. It is safetensors' F8_E4M3, and CUDA's `__nv_fp8_e4m3`.
using f8_e4m3fn = float8<detail::float8_format<4, 3, 7, detail::specials::one_nan>>;
/// Up to 240.
using f8_e4m3fnuz = float8<detail::float8_format<4, 3, 8, detail::specials::negative_zero_is_nan>>;
/// Up to 57344, and infinity.
using f8_e5m2 = float8<detail::float8_format<5, 2, 15, detail::specials::ieee>>;
/// Up to 57344.
using f8_e5m2fnuz = float8<detail::float8_format<5, 2, 16, detail::specials::negative_zero_is_nan>>;
/// A power of two from 2^-127 to 2^127, for scales.
using f8_e8m0fnu = float8<detail::float8_format<8, 0, 127, detail::specials::one_nan>>;
/// From 0 to 114688, for scales.
using f8_e5m3fnu = float8<detail::float8_format<5, 3, 15, detail::specials::one_nan>>;
/// Up to 15.5, and infinity.
using f8_e3m4 = float8<detail::float8_format<3, 4, 3, detail::specials::ieee>>;
/// Up to 240, and infinity. Most weights that are called e4m3 are `f8_e4m3fn`.
using f8_e4m3 = float8<detail::float8_format<4, 3, 7, detail::specials::ieee>>;
/// Up to 30.
using f8_e4m3b11fnuz =
    float8<detail::float8_format<4, 3, 11, detail::specials::negative_zero_is_nan>>;

}  // namespace lockstep
