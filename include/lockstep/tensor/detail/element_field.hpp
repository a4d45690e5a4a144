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
  template <element Number>
  element_field(Number number) noexcept : value_(static_cast<long double>(number)) {}

  /// The element's bytes.
  LOCKSTEP_LAZY
  [[nodiscard]] std::array<std::byte, 8> as(const call_info& call, const char* name,
                                            dtype type) const {
    std::array<std::byte, 8> bytes = {};
    visit_dtype(type, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T>) {
        using limits = std::numeric_limits<T>;
        const bool in_range = value_ >= limits::min() && value_ <= limits::max();
        if (!in_range || static_cast<long double>(static_cast<T>(value_)) != value_) {
          call.refuse(name, text(static_cast<double>(value_)),
                      text("give a value that ", name_of(type), " can hold"));
        }
      }
      const auto element = static_cast<T>(value_);
      std::memcpy(bytes.data(), &element, sizeof element);
    });
    return bytes;
  }

 private:
  long double value_;
};

}  // namespace lockstep::detail
