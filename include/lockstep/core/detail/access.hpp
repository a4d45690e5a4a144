// The key to the private parts of public classes.
#pragma once

#include <utility>

namespace lockstep::detail {

/// Lets operations reach what users should not.
struct access {
  template <class Owner>
  static auto& internals(Owner& owner) noexcept {
    return owner.internals_;
  }

  template <class Made, class... Arguments>
  static Made make(Arguments&&... arguments) {
    return Made(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace lockstep::detail
