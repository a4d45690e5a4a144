// A non-owning callback, like C++26's std::function_ref. Unlike std::function, it compiles only
// one small function for each lambda.
#pragma once

#include <type_traits>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

template <class Signature>
class function_ref;

/// The function object must outlive it, so use it for parameters.
template <class Result, class... Arguments>
class function_ref<Result(Arguments...)> {
 public:
  template <class Function>
    requires(!std::is_same_v<Function, function_ref>)
  function_ref(const Function& function) noexcept
      : function_(&function), call_([](const void* erased, Arguments... arguments) -> Result {
          const Function& target = *static_cast<const Function*>(erased);
          return static_cast<Result>(target(static_cast<Arguments&&>(arguments)...));
        }) {}

  Result operator()(Arguments... arguments) const {
    return call_(function_, static_cast<Arguments&&>(arguments)...);
  }

 private:
  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace lockstep::detail
