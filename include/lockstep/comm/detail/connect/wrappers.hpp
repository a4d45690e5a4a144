// Erases the type of `run`'s function.
#pragma once

#include <functional>

#include "lockstep/comm/connect.hpp"
#include "lockstep/core/detail/function_ref.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
void run_connected(const call_info& call, function_ref<void(communicator&)> body,
                   const communicator_options& options);

}  // namespace detail

template <rank_body Body>
void run(Body&& body, const communicator_options& options, call_site site) {
  detail::run_connected(
      {"run", site}, [&](communicator& comm) { std::invoke(body, comm); }, options);
}

}  // namespace lockstep
