// The friend struct through which lockstep reaches the private members of its public classes.
#pragma once

#include <type_traits>
#include <utility>

namespace lockstep::detail {

/// A friend of public classes, through which operations reach their private state and constructors.
struct access {
  template <class Owner>
  static auto& internals(Owner& owner) noexcept {
    return owner.internals_;
  }

  /// Only for `decltype`. Unlike `internals`, it lets a concept ask about any type.
  template <class Owner>
  static auto internals_type(Owner& owner) -> decltype(owner.internals_);

  template <class Made, class... Arguments>
  static Made make(Arguments&&... arguments) {
    return Made(std::forward<Arguments>(arguments)...);
  }
};

/// What an executor's kernels run on: a `cpu_engine` or a `cuda_engine`.
template <class Exec>
auto& engine_of(Exec& exec) noexcept {
  auto& engine = access::internals(exec);
  // A `cuda_executor` holds a pointer, so that its header need not define the engine.
  if constexpr (std::is_pointer_v<std::remove_reference_t<decltype(engine)>>) {
    return *engine;
  } else {
    return engine;
  }
}

}  // namespace lockstep::detail
