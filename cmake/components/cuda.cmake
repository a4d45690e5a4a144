find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND)
  set(problem "lockstep::cuda needs the CUDA toolkit, 12.1 or later. Put nvcc on PATH, or set CUDAToolkit_ROOT.")
  return()
endif()
# nvcc finds CUB and the runtime by itself, and the user chooses how the runtime is linked.
set(libraries CUDA::toolkit)
