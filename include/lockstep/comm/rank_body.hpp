// The concept of the function that `run`, `run_threads` and `run_processes` call for each rank.
#pragma once

#include <concepts>

#include "lockstep/core/config.hpp"

namespace lockstep {

class communicator;

/// What each rank runs. The `run` functions call it where it is, and never copy it.
template <class Body>
concept rank_body = std::invocable<Body&, communicator&>;

}  // namespace lockstep
