// The streaming kernels at real sizes, with a file for each family. They are compiled together,
// since each .cu file costs CI several seconds.
#include "cuda/traffic/adamw.cuh"
#include "cuda/traffic/digest.cuh"
#include "cuda/traffic/embed.cuh"
#include "cuda/traffic/lists.cuh"
#include "cuda/traffic/logits.cuh"
#include "cuda/traffic/logprobs.cuh"
#include "cuda/traffic/norm.cuh"
#include "cuda/traffic/pack.cuh"
#include "cuda/traffic/reducer.cuh"
