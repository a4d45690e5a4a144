# add_adapter_tests(<target> <prefix> <name>...) builds each interop/<name>_test.cpp.
function(add_adapter_tests target prefix)
  lockstep_add_program(${target})
  target_link_libraries(${target} PRIVATE lockstep_test_support)
  list(TRANSFORM ARGN REPLACE ".+" "interop/\\0_test.cpp" OUTPUT_VARIABLE files)
  target_sources(${target} PRIVATE ${files})
  foreach(name IN LISTS ARGN)
    add_test(NAME ${prefix}.${name} COMMAND ${target} --source-file=*/${name}_test.cpp)
    set_tests_properties(${prefix}.${name} PROPERTIES LABELS interop
                         FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endfunction()

set(cases adapters.cpp)
set(adapters ranges)
set(adapter_includes "")

find_path(LOCKSTEP_DLPACK_INCLUDE dlpack/dlpack.h)
if(LOCKSTEP_DLPACK_INCLUDE AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND adapters dlpack)
  list(APPEND adapter_includes ${LOCKSTEP_DLPACK_INCLUDE})
  expect_compile_error(CONST_EXPORT "const elements need a DLManagedTensorVersioned"
                       -I${LOCKSTEP_DLPACK_INCLUDE})
else()
  add_skipped_test(interop.dlpack interop "dlpack/dlpack.h was not found")
endif()

if(NOT cuda_problem)
  find_path(LOCKSTEP_CCCL_INCLUDE cuda/std/mdspan HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
endif()
if(NOT cuda_problem AND LOCKSTEP_CCCL_INCLUDE)
  list(APPEND adapters mdspan)
  list(APPEND adapter_includes ${LOCKSTEP_CCCL_INCLUDE})
  expect_compile_error(MDSPAN_RANK "one axis for each extent of the mdspan" -I${LOCKSTEP_CCCL_INCLUDE})
else()
  add_skipped_test(interop.mdspan interop "cuda/std/mdspan was not found")
endif()

add_adapter_tests(lockstep_interop_tests interop ${adapters})
target_include_directories(lockstep_interop_tests SYSTEM PRIVATE ${adapter_includes})

# std::mdspan needs C++23 and perhaps another standard library, so this shares no object file.
set(LOCKSTEP_TEST_MDSPAN_COMPILER "" CACHE STRING
    "A command that compiles std::mdspan, such as clang++-22;-stdlib=libc++;-static-libstdc++")
if(LOCKSTEP_TEST_MDSPAN_COMPILER)
  add_custom_command(OUTPUT lockstep_std_mdspan_tests
    COMMAND ${LOCKSTEP_TEST_MDSPAN_COMPILER} -std=c++23 -pthread -DLOCKSTEP_TEST_STD_MDSPAN
            -DDOCTEST_CONFIG_IMPLEMENT_WITH_MAIN -I${PROJECT_SOURCE_DIR}/include
            -I${CMAKE_CURRENT_SOURCE_DIR} -idirafter ${doctest_include} -MD -MF std_mdspan.d
            ${CMAKE_CURRENT_SOURCE_DIR}/interop/mdspan_test.cpp -o lockstep_std_mdspan_tests
    DEPFILE std_mdspan.d VERBATIM)
  add_custom_target(lockstep_std_mdspan ALL DEPENDS lockstep_std_mdspan_tests)
  add_test(NAME interop.std_mdspan COMMAND ${CMAKE_CURRENT_BINARY_DIR}/lockstep_std_mdspan_tests)
  set_tests_properties(interop.std_mdspan PROPERTIES LABELS interop)
else()
  add_skipped_test(interop.std_mdspan interop "it needs LOCKSTEP_TEST_MDSPAN_COMPILER")
endif()

set(LOCKSTEP_TEST_TORCH_DIR "" CACHE PATH "libtorch, or the torch package: it holds include/ and lib/")
if(LOCKSTEP_TEST_TORCH_DIR)
  # The DLPack tests run again here, on libtorch's newer dlpack.h.
  add_adapter_tests(lockstep_torch_tests interop.libtorch torch dlpack)
  target_include_directories(lockstep_torch_tests SYSTEM PRIVATE ${LOCKSTEP_TEST_TORCH_DIR}/include)
  target_link_directories(lockstep_torch_tests PRIVATE ${LOCKSTEP_TEST_TORCH_DIR}/lib)
  target_link_libraries(lockstep_torch_tests PRIVATE torch_cpu c10)
  expect_compile_error(TEMPORARY_TORCH "a temporary owner" -isystem ${LOCKSTEP_TEST_TORCH_DIR}/include)
else()
  add_skipped_test(interop.libtorch interop "it needs LOCKSTEP_TEST_TORCH_DIR")
endif()

# The adapters for matrix products.
find_library(LOCKSTEP_CBLAS_LIBRARY openblas)
find_path(LOCKSTEP_CBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas)
if(LOCKSTEP_CBLAS_LIBRARY AND LOCKSTEP_CBLAS_INCLUDE AND NOT CMAKE_CROSSCOMPILING)
  # A program of its own, since OpenBLAS starts threads that would upset the tests that fork.
  lockstep_add_program(lockstep_cblas_tests interop/cblas_test.cpp)
  target_link_libraries(lockstep_cblas_tests PRIVATE lockstep_test_support ${LOCKSTEP_CBLAS_LIBRARY})
  target_include_directories(lockstep_cblas_tests SYSTEM PRIVATE ${LOCKSTEP_CBLAS_INCLUDE})
  add_test(NAME interop.cblas COMMAND lockstep_cblas_tests)
  set_tests_properties(interop.cblas PROPERTIES LABELS "interop;blas")
else()
  add_skipped_test(interop.cblas interop "OpenBLAS was not found")
endif()

# No simulator has cuBLAS, so bench/gpu-check turns this on.
option(LOCKSTEP_TEST_CUBLAS "Test the cuBLAS adapter, which needs a real GPU" OFF)
if(cuda_problem OR NOT LOCKSTEP_TEST_CUBLAS)
  add_skipped_test(interop.cublas interop "it needs a GPU, and LOCKSTEP_TEST_CUBLAS=ON")
  return()
endif()
lockstep_add_cuda_program(lockstep_cublas_tests interop/cublas_test.cu cuda/main.cpp support/arrays.cpp)
target_include_directories(lockstep_cublas_tests PRIVATE .)
target_include_directories(lockstep_cublas_tests SYSTEM PRIVATE ${doctest_include})
target_compile_definitions(lockstep_cublas_tests PRIVATE LOCKSTEP_TEST_ON_CUDA)
target_link_libraries(lockstep_cublas_tests PRIVATE CUDA::cublas)
add_test(NAME interop.cublas COMMAND ${LOCKSTEP_CUDA_TEST_LAUNCHER} $<TARGET_FILE:lockstep_cublas_tests>)
set_tests_properties(interop.cublas PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
