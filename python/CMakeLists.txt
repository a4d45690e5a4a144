# Built by `pip install .` in the repository's root. It is no part of the library's own build.
cmake_minimum_required(VERSION 3.25)
project(lockstep_torch LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
add_subdirectory(.. lockstep EXCLUDE_FROM_ALL)
include(find_cuda.cmake)

# NOMINSIZE, because nanobind's default -Os would slow the kernels.
set(bindings module errors keywords checker collectives preflight statistics tensors torch_threads
             workers)
list(TRANSFORM bindings REPLACE "(.+)" "native/\\1.cpp")
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS native/cpu.cpp ${bindings})
# The files that use nanobind mostly parse the same headers, so they are compiled as one.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${bindings} PROPERTIES UNITY_GROUP bindings)
target_link_libraries(_native PRIVATE lockstep::lockstep ${CMAKE_DL_LIBS})
target_compile_options(_native PRIVATE $<$<CONFIG:Release>:-O2> -Wall -Wextra)

if(cuda_problem)
  message(STATUS "lockstep_torch will refuse CUDA tensors: ${cuda_problem}")
  target_sources(_native PRIVATE native/no_cuda.cpp)
else()
  # The runtime is linked statically, as is CMake's default, so importing needs nothing of CUDA's.
  add_library(kernels OBJECT native/cuda.cu)
  target_link_libraries(kernels PRIVATE lockstep::cuda)
  set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(_native PRIVATE kernels)
endif()

nanobind_add_stub(stub MODULE _native OUTPUT _native.pyi PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)
install(TARGETS _native LIBRARY DESTINATION lockstep_torch)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION lockstep_torch)
