// A rank's body without its type, and the functions to which `run_threads` and `run_processes` pass
// it. Those are defined in run/threads.hpp and run/processes.hpp.
#pragma once

#include <cstdint>

#include "lockstep/comm/options.hpp"
#include "lockstep/comm/rank_body.hpp"
#include "lockstep/core/detail/function_ref.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::detail {

using rank_body_ref = function_ref<void(communicator&)>;

LOCKSTEP_LAZY
void run_on_threads(const call_info& call, std::int64_t ranks, rank_body_ref body,
                    const communicator_options& options);

LOCKSTEP_LAZY
void run_on_processes(const call_info& call, std::int64_t ranks, rank_body_ref body,
                      const communicator_options& options);

}  // namespace lockstep::detail
