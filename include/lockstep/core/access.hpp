#pragma once

namespace lockstep::detail {

/// Lets operations reach what users should not.
struct access {
  template <class Owner>
  static auto& internals(Owner& owner) noexcept {
    return owner.internals_;
  }
};

}  // namespace lockstep::detail
