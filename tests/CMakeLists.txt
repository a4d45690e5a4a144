function(add_skipped_test name label reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS ${label})
endfunction()

lockstep_find_component(mpi mpi_problem)
add_subdirectory(compile_fail)
add_subdirectory(examples)

# Each header compiles alone in both modes, under the project's warnings. `.ci/full` builds this.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
     ${PROJECT_SOURCE_DIR}/include/*.hpp)
list(FILTER headers EXCLUDE REGEX "/mpi[./]|/implementation|/interop/(detail/)?(cblas|dlpack|torch)")  # Built elsewhere.
add_library(headers_alone OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(headers_alone PRIVATE lockstep_program)
target_compile_options(headers_alone PRIVATE -Werror -O0)
foreach(header IN LISTS headers)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/alone/${header})
  file(CONFIGURE OUTPUT ${source}.cpp CONTENT "#include <${header}>\n")
  file(CONFIGURE OUTPUT ${source}.separate.cpp CONTENT "#define LOCKSTEP_SEPARATE_COMPILATION\n#include <${header}>\n")
  target_sources(headers_alone PRIVATE ${source}.cpp ${source}.separate.cpp)
endforeach()

include(compat/tests.cmake)
include(docs/tests.cmake)
include(linkage/tests.cmake)
include(package/tests.cmake)

include(${PROJECT_SOURCE_DIR}/cmake/doctest.cmake)
if(NOT doctest_include)
  set(remedy "doctest was not found and could not be downloaded. Install it (Debian: doctest-dev), \
or set LOCKSTEP_DOCTEST_DIR to a folder that holds doctest/doctest.h.")
  add_test(NAME doctest_is_missing COMMAND ${CMAKE_COMMAND} -E echo "${remedy}")
  set_tests_properties(doctest_is_missing PROPERTIES WILL_FAIL ON)
  return()
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(levels baseline neon)
else()
  set(levels baseline avx2 avx512)
endif()

add_library(lockstep_test_support OBJECT support/main.cpp support/arrays.cpp)
target_link_libraries(lockstep_test_support PUBLIC lockstep_shared_program)
target_include_directories(lockstep_test_support PUBLIC .)
target_include_directories(lockstep_test_support SYSTEM PUBLIC ${doctest_include})
target_compile_definitions(lockstep_test_support PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS LOCKSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# The kernels are in the optimised implementation. The tests' own code builds sooner without.
target_compile_options(lockstep_test_support INTERFACE $<$<CONFIG:>:-O0>)
lockstep_add_program(lockstep_tests vectors/vectors.cpp)
target_link_libraries(lockstep_tests PRIVATE lockstep_test_support)

function(add_file_test name file)
  cmake_path(GET file PARENT_PATH folder)
  add_test(NAME ${name} COMMAND lockstep_tests --source-file=*/${file}_test.cpp)
  set_tests_properties(${name} PROPERTIES LABELS ${folder} ENVIRONMENT "${ARGN}" SKIP_RETURN_CODE 77
                       FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()

# add_plain_tests(<folder/name>...) adds each <folder/name>_test.cpp, to run once.
function(add_plain_tests)
  foreach(file IN LISTS ARGN)
    target_sources(lockstep_tests PRIVATE ${file}_test.cpp)
    string(REPLACE / . name ${file})
    add_file_test(${name} ${file})
  endforeach()
endfunction()

# The same for code with kernels, to run at each SIMD level.
function(add_kernel_tests)
  foreach(file IN LISTS ARGN)
    target_sources(lockstep_tests PRIVATE ${file}_test.cpp)
    string(REPLACE / . name ${file})
    foreach(level IN LISTS levels)
      add_file_test(${name}.${level} ${file} LOCKSTEP_SIMD=${level})
    endforeach()
  endforeach()
endfunction()

add_plain_tests(core/exact_sum core/half embed/preflight exec/executor exec/workspace rl/state tensor/operands tensor/view)
add_plain_tests(comm/call_checker core/whole_file tensor/overlap)
# These run on a device too.
set(shared_bodies embed/embed pack/dtypes pack/pack pack/padding rl/custom_loss rl/distillation rl/filters rl/full_kl rl/gae rl/groups
                  rl/linear rl/lists rl/logits_loss rl/logprobs rl/losses rl/objectives rl/preference rl/rewards rl/sampling rl/shards
                  rl/contracts rl/overflow rl/split rl/whiten vectors/advantages vectors/groups vectors/logits vectors/losses
                  rl/context rl/turns vectors/objectives vectors/recipes vectors/scoring)
add_kernel_tests(exec/lanes exec/rows vectors/collectives ${shared_bodies})
include(comm/tests.cmake)
include(launch/tests.cmake)
include(train/tests.cmake)

add_subdirectory(cuda)
include(interop/tests.cmake)
include(nccl/tests.cmake)
