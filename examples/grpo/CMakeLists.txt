# The script `run` sets these two.
set(GRPO_TORCH_DIR "" CACHE PATH "Builds examples/grpo on this libtorch, or torch package")
option(GRPO_CUDA "Build examples/grpo for GPUs too, which needs nvcc, NCCL and a CUDA libtorch" OFF)
if(NOT GRPO_TORCH_DIR)
  return()
endif()

lockstep_add_program(grpo main.cpp)
# The time goes to the kernels of libtorch and lockstep, and this file builds sooner unoptimised.
target_compile_options(grpo PRIVATE $<$<CONFIG:>:-O0>)
target_include_directories(grpo SYSTEM PRIVATE ${GRPO_TORCH_DIR}/include)
target_link_directories(grpo PRIVATE ${GRPO_TORCH_DIR}/lib)
target_link_libraries(grpo PRIVATE torch_cpu c10)

if(GRPO_CUDA)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 80-virtual)
  endif()
  enable_language(CUDA)
  # A process loads one NCCL, so it should be the one that came with the wheel.
  list(APPEND NCCL_ROOT ${GRPO_TORCH_DIR}/../nvidia/nccl)
  lockstep_find_component(nccl problem)
  if(problem)
    message(FATAL_ERROR "${problem}")
  endif()
  lockstep_add_implementation(nccl)
  target_compile_definitions(grpo PRIVATE GRPO_CUDA)
  # Nothing here names a symbol of torch_cuda. It registers its kernels when it is loaded.
  target_link_libraries(grpo PRIVATE lockstep::nccl ${implementation} CUDA::cudart
                        -Wl,--push-state,--no-as-needed torch_cuda -Wl,--pop-state)
  set_target_properties(grpo PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
endif()
