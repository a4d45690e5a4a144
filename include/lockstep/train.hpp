// From gradients to new weights: flat parameters, their reduction, the optimizer, checkpoints and
// updates for rollout workers. It has no launcher or transport, so it cannot make a communicator.
#pragma once

#include "lockstep/train/adamw.hpp"
#include "lockstep/train/checkpoint.hpp"
#include "lockstep/train/digest.hpp"
#include "lockstep/train/flat_parameters.hpp"
#include "lockstep/train/gradient_reducer.hpp"
#include "lockstep/train/named_tensor.hpp"
#include "lockstep/train/rollout_worker.hpp"
#include "lockstep/train/safetensors.hpp"
#include "lockstep/train/worker_pool.hpp"
