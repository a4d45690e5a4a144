// The definition of `custom_loss`, which forwards to launch.hpp if the file has included that.
#pragma once

#include "lockstep/core/error.hpp"
#include "lockstep/rl/custom_loss.hpp"

namespace lockstep::inline LOCKSTEP_BUILD {

template <executor Exec, class Loss>
void custom_loss(Exec& exec, const Loss& loss, const custom_loss_args<typename Exec::space>& args,
                 call_site site) {
  const detail::call_info call{"custom_loss", site};
  // Argument-dependent lookup finds it, even if it is declared later.
  constexpr bool has_kernel = requires { launch_custom_loss(call, exec, loss, args); };
  static_assert(has_kernel,
                "lockstep: to call custom_loss under LOCKSTEP_SEPARATE_COMPILATION, include "
                "<lockstep/rl/custom_loss.hpp> in this file");
  if constexpr (has_kernel) launch_custom_loss(call, exec, loss, args);
}

}  // namespace lockstep::inline LOCKSTEP_BUILD
