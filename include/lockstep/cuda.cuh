// lockstep with `cuda_executor`. Include it in .cu files; the others can include lockstep.hpp.
#pragma once

#include "lockstep/exec/cuda_executor.cuh"
// The kernels, which overload the CPU's on the executor's engine.
#include "lockstep/embed/embed_cuda.cuh"
#include "lockstep/embed/embed_grad_cuda.cuh"
#include "lockstep/exec/cuda/logits.cuh"
#include "lockstep/exec/cuda/loops.cuh"
#include "lockstep/lockstep.hpp"
#include "lockstep/pack/pack_cuda.cuh"
#include "lockstep/reduce/local_work_cuda.cuh"
#include "lockstep/rl/aggregation_cuda.cuh"
#include "lockstep/rl/gae_cuda.cuh"
#include "lockstep/rl/group_advantages_cuda.cuh"
#include "lockstep/rl/logprobs_grad_cuda.cuh"
