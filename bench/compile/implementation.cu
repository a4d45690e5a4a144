// Its partner for CUDA and NCCL.
#define LOCKSTEP_DEVICE_ONLY
#include <lockstep/implementation.cuh>
