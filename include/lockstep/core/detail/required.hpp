// `required_argument`: a field of an argument struct that cannot be left out.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// A field that is left out is initialized from `{}`. A constructor from a list of these takes
/// that, to say what is missing, and the type still has no default constructor.
enum class left_out : bool {};

/// False, but only once the constructor that asserts it is used.
template <class Lazy>
inline constexpr bool is_given = false;

/// A field of type `T` that a caller cannot leave out. A list of `Item` may be given in braces.
template <class T, class Item = std::nullptr_t>
struct required : T {
  required() = delete;

  // With a requires-clause, nvcc 12.1 refuses a struct with such a field if `T` cannot be copied.
  // NOLINTBEGIN(modernize-use-constraints)
  template <class Source,
            class = std::enable_if_t<!std::is_same_v<std::remove_cvref_t<Source>, required>>,
            class = std::enable_if_t<std::is_convertible_v<Source, T>>>
  required(Source&& source) : T(std::forward<Source>(source)) {}
  // NOLINTEND(modernize-use-constraints)

  required(std::initializer_list<Item> items)
    requires(!std::is_null_pointer_v<Item>)
      : T(items) {}

  [[nodiscard]] const T& given() const noexcept { return *this; }
};

}  // namespace lockstep::detail
