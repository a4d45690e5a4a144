// Every CUDA kernel. Each one's launcher overloads the CPU's function on the type of the engine.
#pragma once

#include "lockstep/embed/detail/embed/cuda.cuh"
#include "lockstep/embed/detail/embed/grad_cuda.cuh"
#include "lockstep/exec/detail/cuda/logits.cuh"
#include "lockstep/exec/detail/cuda/loops.cuh"
#include "lockstep/pack/detail/pack/cuda.cuh"
#include "lockstep/reduce/detail/async/cuda.cuh"
#include "lockstep/reduce/detail/coalesced/cuda.cuh"
#include "lockstep/reduce/detail/local/cuda.cuh"
#include "lockstep/reduce/detail/norm/cuda.cuh"
#include "lockstep/rl/detail/aggregation/cuda.cuh"
#include "lockstep/rl/detail/gae/cuda.cuh"
#include "lockstep/rl/detail/group_advantages/cuda.cuh"
#include "lockstep/rl/detail/logprobs/grad_cuda.cuh"
