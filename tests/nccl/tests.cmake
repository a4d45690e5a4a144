# add_nccl_test(<suite> <GPUs> [simulator])
function(add_nccl_test suite)
  foreach(problem IN ITEMS nccl_problem gpu_problem)
    if(${problem})
      add_skipped_test(nccl.${suite} nccl "${${problem}}")
      return()
    endif()
  endforeach()
  add_test(NAME nccl.${suite} COMMAND ${LOCKSTEP_CUDA_TEST_LAUNCHER} $<TARGET_FILE:lockstep_nccl_tests>
                                      --test-suite=${suite} ${ARGN})
  set_tests_properties(nccl.${suite} PROPERTIES LABELS nccl SKIP_RETURN_CODE 77
                       ENVIRONMENT "NCCL_SOCKET_IFNAME=lo;GPUSIM_DEVICES=8;GPUSIM_SMS=4;GPUSIM_DELAY_US=200"
                       FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()

add_nccl_test(one_gpu 1)
add_nccl_test(three_gpus 3)
add_nccl_test(conformance 3)
# Their deadlines are shorter than a real NCCL takes to start, or they have it fail on purpose.
add_nccl_test(faults 3 simulator)
add_nccl_test(stand_in 8 simulator)
add_nccl_test(mocked 2 simulator)
add_nccl_test(workers 4 simulator)
if(nccl_problem)
  return()
endif()

lockstep_add_cuda_program(lockstep_nccl_tests nccl/main.cpp nccl/nccl_test.cu nccl/pending_test.cpp
                          nccl/training_test.cpp nccl/mocked_test.cpp nccl/workers_test.cpp
                          nccl/mocks.cpp support/arrays.cpp)
target_include_directories(lockstep_nccl_tests PRIVATE .)
target_include_directories(lockstep_nccl_tests SYSTEM PRIVATE ${doctest_include})
target_compile_definitions(lockstep_nccl_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(lockstep_nccl_tests PRIVATE lockstep::nccl ${CMAKE_DL_LIBS})
foreach(mocked IN ITEMS cudaEventQuery cudaEventRecord cudaSetDevice ncclCommAbort ncclCommCount
                        ncclCommGetAsyncError ncclCommInitRankConfig ncclGroupEnd
                        cudaPointerGetAttributes)
  target_link_options(lockstep_nccl_tests PRIVATE LINKER:--wrap=${mocked})
endforeach()
set_target_properties(lockstep_nccl_tests PROPERTIES LOCKSTEP_UNOPTIMISED ON)
