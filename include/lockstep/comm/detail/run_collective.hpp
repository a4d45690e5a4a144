// What the definition of every collective needs: `run_collective`, `collective_call`, `call_terms`
// and the data plane.
#pragma once

#include "lockstep/comm/communicator.hpp"
#include "lockstep/comm/detail/collective_call.hpp"
