// `element_value`: a scalar argument that is converted to a tensor's dtype at run time.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <limits>
#include <type_traits>

#include "lockstep/core/scalar.hpp"

namespace lockstep::detail {

/// A number for an element whose type is known only later. It keeps every int64 and double.
class element_field {
 public:
  template <scalar_number Number>
  element_field(Number given) noexcept : value_(static_cast<long double>(given)) {}

  /// The element's bytes, and zeros after them. A complex number's imaginary part is 0.
  LOCKSTEP_LAZY
  [[nodiscard]] std::array<std::byte, 16> as(const call_info& call, const char* name,
                                             dtype type) const {
    const auto refuse = [&] {
      call.refuse(name, text(static_cast<double>(value_)),
                  text("give a value that ", name_of(type), " can hold"));
    };
    std::array<std::byte, 16> bytes = {};
    if (is_float8(type)) {
      for (int code = 0; code < 256; ++code) {
        if (encodes_value(type, static_cast<std::uint8_t>(code)))
          return {static_cast<std::byte>(code)};
      }
      // A type with no zero pads with its least value, as it does in PyTorch.
      if (value_ != 0) refuse();
      return bytes;
    }
    visit_dtype(type == dtype::byte ? dtype::u8 : part_type(type), [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        using limits = std::numeric_limits<T>;
        const bool in_range = value_ >= limits::min() && value_ <= limits::max();
        if (!in_range || static_cast<long double>(static_cast<T>(value_)) != value_) refuse();
      }
      const auto element = static_cast<T>(value_);
      std::memcpy(bytes.data(), &element, sizeof element);
    });
    return bytes;
  }

 private:
  LOCKSTEP_LAZY
  [[nodiscard]] bool encodes_value(dtype type, std::uint8_t code) const noexcept {
    const float held = float8_value(type, code);
    return held == value_ || (__builtin_isnan(held) && __builtin_isnan(value_));
  }

  long double value_;
};

}  // namespace lockstep::detail
