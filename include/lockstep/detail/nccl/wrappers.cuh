// `nccl::run` erases the type of its body, and forwards to a function of impl.cuh.
#pragma once

#include <functional>

#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/nccl.cuh"

namespace lockstep {
namespace detail {

LOCKSTEP_LAZY
void run_with_nccl(function_ref<void(communicator&)> body, const nccl_options& gpu,
                   const communicator_options& options, call_site site);

}  // namespace detail

template <rank_body Body>
void nccl::run(Body&& body, const nccl_options& gpu, const communicator_options& options,
               call_site site) {
  detail::run_with_nccl([&](communicator& comm) { static_cast<void>(std::invoke(body, comm)); },
                        gpu, options, site);
}

}  // namespace lockstep
