// What including NCCL costs a file that calls nothing.
#include <lockstep/nccl.cuh>
