# Settings for lockstep's own CUDA tests and benchmarks. Without CUDA it sets `cuda_problem`,
# and without a way to run them `gpu_problem`.
option(LOCKSTEP_BUILD_CUDA "Build lockstep's CUDA programs, if there is a CUDA compiler" ON)
set(LOCKSTEP_CUDA_TEST_LAUNCHER "" CACHE STRING
    "A command that runs each CUDA test, such as compute-sanitizer or a simulator")

find_program(LOCKSTEP_NVCC nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin)
if(NOT LOCKSTEP_BUILD_CUDA OR CMAKE_CROSSCOMPILING)
  set(cuda_problem "LOCKSTEP_BUILD_CUDA is off, or this is a cross build")
elseif(NOT LOCKSTEP_NVCC AND NOT CMAKE_CUDA_COMPILER)
  set(cuda_problem "nvcc was not found")
else()
  block(PROPAGATE cuda_problem)
    set(LOCKSTEP_SEPARATE_COMPILATION OFF)  # The language is enabled below.
    lockstep_find_component(cuda cuda_problem)
  endblock()
endif()
set(gpu_problem "${cuda_problem}")
set(nccl_problem "${cuda_problem}")
if(cuda_problem)
  return()
endif()
if(NOT LOCKSTEP_CUDA_TEST_LAUNCHER)
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  if(no_gpu)
    set(gpu_problem "nvidia-smi lists no GPU. To run it anyway, set LOCKSTEP_CUDA_TEST_LAUNCHER to env")
  endif()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${LOCKSTEP_NVCC})
endif()
add_library(lockstep_cuda_program INTERFACE)
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # One pass of the compiler: PTX that runs on every supported GPU, and from it an H100's code.
  set(CMAKE_CUDA_ARCHITECTURES 80-virtual)
  target_compile_options(lockstep_cuda_program INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_80$<COMMA>code=sm_90>)
endif()
enable_language(CUDA)

target_link_libraries(lockstep_cuda_program INTERFACE lockstep_program lockstep::cuda)
target_compile_options(lockstep_cuda_program INTERFACE
  # Uncompressed PTX with source lines serves profilers, sanitizers and simulators.
  $<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=none -lineinfo -Xcompiler=-Wall,-Wextra>
  $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>
  $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>>:--Werror=all-warnings>)

lockstep_find_component(nccl nccl_problem)
if(LOCKSTEP_BUILD_TESTS)
  lockstep_add_implementation(cuda)
  target_compile_options(${implementation} PRIVATE $<TARGET_PROPERTY:lockstep_cuda_program,INTERFACE_COMPILE_OPTIONS>)
  if(NOT nccl_problem)
    lockstep_add_implementation(nccl)
  endif()
endif()

add_custom_target(lockstep_gpu_programs)

# lockstep_add_cuda_program(<target> <source>...). One that cannot run here is built only by name.
function(lockstep_add_cuda_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE lockstep_cuda_program $<TARGET_NAME_IF_EXISTS:lockstep_implementation_cuda>)
  set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY Shared CXX_EXTENSIONS OFF)
  if(gpu_problem)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  add_dependencies(lockstep_gpu_programs ${target})
endfunction()
