cmake_minimum_required(VERSION 3.25)

file(STRINGS include/lockstep/core/version.hpp lockstep_numbers REGEX "^#define LOCKSTEP_VERSION_")
list(TRANSFORM lockstep_numbers REPLACE ".* " "")
list(JOIN lockstep_numbers . lockstep_numbers)
project(lockstep VERSION ${lockstep_numbers} LANGUAGES CXX
        DESCRIPTION "Checked collectives and PPO math for distributed RLHF trainers")

include(GNUInstallDirs)

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_include_directories(lockstep INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(lockstep INTERFACE cxx_std_20)
# CMake 3.25.1 does not know CUDA C++20, and would leave nvcc at C++17.
target_compile_options(lockstep INTERFACE
  $<$<AND:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,$<NOT:$<STREQUAL:$<TARGET_PROPERTY:CUDA_STANDARD>,23>>>:-std=c++20>)
target_link_options(lockstep INTERFACE $<HOST_LINK:-pthread>)

# Only the include path, for files that take <lockstep/fwd.hpp> and stay C++17.
add_library(lockstep_fwd INTERFACE)
add_library(lockstep::fwd ALIAS lockstep_fwd)
set_target_properties(lockstep_fwd PROPERTIES EXPORT_NAME fwd
  INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

option(LOCKSTEP_SEPARATE_COMPILATION "Compile lockstep once, in this build, and not in each file" OFF)
option(LOCKSTEP_BUILD_EXAMPLES "Build lockstep's examples" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_BUILD_TESTS "Build lockstep's tests" OFF)
option(LOCKSTEP_BUILD_BENCHMARKS "Build lockstep's benchmarks, which need Google Benchmark" OFF)
option(LOCKSTEP_INSTALL "Install lockstep's headers and CMake package" ${PROJECT_IS_TOP_LEVEL})
set(LOCKSTEP_COMPONENTS "" CACHE STRING "The optional targets to define, such as cuda")

include(cmake/components.cmake)
lockstep_link_implementation(lockstep lockstep)
set(lockstep_target_scope GLOBAL)
foreach(component IN LISTS LOCKSTEP_COMPONENTS)
  lockstep_find_component(${component} problem)
  if(problem)
    message(FATAL_ERROR "${problem}")
  endif()
endforeach()

if(LOCKSTEP_INSTALL)
  include(cmake/install.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/reference.cmake)
endif()
if(LOCKSTEP_BUILD_EXAMPLES OR LOCKSTEP_BUILD_TESTS OR LOCKSTEP_BUILD_BENCHMARKS)
  include(cmake/programs.cmake)
endif()
if(LOCKSTEP_BUILD_TESTS OR LOCKSTEP_BUILD_BENCHMARKS)
  include(cmake/cuda_programs.cmake)
endif()
if(LOCKSTEP_BUILD_EXAMPLES OR LOCKSTEP_BUILD_TESTS)
  add_subdirectory(examples)
endif()
if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(LOCKSTEP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(TARGET lockstep_gpu_programs)
  # With only the tests asked for, it is there for bench/gpu-check to build by name.
  add_subdirectory(bench/cuda)
  if(NOT LOCKSTEP_BUILD_BENCHMARKS)
    set_target_properties(lockstep_cuda_bench PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()
