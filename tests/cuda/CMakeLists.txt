# The CPU's test bodies on a device, then the tests of what only a device has.
list(APPEND shared_bodies embed/preflight)
set(device_bodies alignment devices faults graph linkage norm thrust traffic)
list(TRANSFORM shared_bodies APPEND _test.cpp)
list(TRANSFORM device_bodies REPLACE "(.+)" "cuda/\\1_test.cu")

foreach(file IN LISTS shared_bodies device_bodies)
  string(REGEX REPLACE "^cuda/|_test\\.c(pp|u)$" "" name ${file})
  string(REPLACE / . name cuda.${name})
  if(gpu_problem)
    add_skipped_test(${name} cuda "${gpu_problem}")
    continue()
  endif()
  string(REPLACE traffic_test.cu traffic/* file ${file})  # Its cases are in that folder.
  add_test(NAME ${name} COMMAND ${LOCKSTEP_CUDA_TEST_LAUNCHER} $<TARGET_FILE:lockstep_cuda_tests>
                                --source-file=*/${file})
  set_tests_properties(${name} PROPERTIES LABELS cuda SKIP_RETURN_CODE 77
                       FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()
if(cuda_problem)
  return()
endif()

set(sources ${shared_bodies} ${device_bodies} vectors/vectors.cpp)
list(TRANSFORM sources PREPEND ../)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CUDA)
lockstep_add_cuda_program(lockstep_cuda_tests main.cpp host_side.cpp runtime_calls.cpp ../support/arrays.cpp ${sources})
set_target_properties(lockstep_cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY .. LOCKSTEP_UNOPTIMISED ON)
target_include_directories(lockstep_cuda_tests PRIVATE ..)
target_include_directories(lockstep_cuda_tests SYSTEM PRIVATE ${doctest_include})
target_compile_definitions(lockstep_cuda_tests PRIVATE
  LOCKSTEP_TEST_ON_CUDA $<TARGET_PROPERTY:lockstep_test_support,COMPILE_DEFINITIONS>)
if(CMAKE_CUDA_FLAGS MATCHES "use_fast_math|ftz[= ]true")  # nvcc has no macro for them.
  target_compile_definitions(lockstep_cuda_tests PRIVATE LOCKSTEP_TEST_FLUSHES)
endif()
target_link_options(lockstep_cuda_tests PRIVATE
  LINKER:--wrap=cudaMalloc,--wrap=cudaFree,--wrap=cudaStreamSynchronize)
