# Settings for lockstep's own examples, tests and benchmarks. None of them reaches a user's targets.
option(LOCKSTEP_WARNINGS_AS_ERRORS "Fail the build of lockstep's own programs on a warning" OFF)

add_library(lockstep_program INTERFACE)
target_link_libraries(lockstep_program INTERFACE lockstep::lockstep)
target_compile_options(lockstep_program INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic -Wconversion -Wshadow>
  # doctest and Google Benchmark use __COUNTER__.
  $<$<AND:$<COMPILE_LANG_AND_ID:CXX,Clang>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,22>>:-Wno-c2y-extensions>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${LOCKSTEP_WARNINGS_AS_ERRORS}>>:-Werror>
  # With no build type, plain -O2: the kernels choose their instruction set at run time.
  # nvcc would pass that level last, so a target that wants none sets LOCKSTEP_UNOPTIMISED.
  $<$<AND:$<CONFIG:>,$<NOT:$<BOOL:$<TARGET_PROPERTY:LOCKSTEP_UNOPTIMISED>>>>:-O2>)

# With the tests there are dozens of programs, which share one compilation of the library.
add_library(lockstep_shared_program INTERFACE)
target_link_libraries(lockstep_shared_program INTERFACE lockstep_program)
if(LOCKSTEP_BUILD_TESTS)
  lockstep_add_implementation(lockstep)
  target_compile_options(${implementation} PRIVATE $<TARGET_PROPERTY:lockstep_program,INTERFACE_COMPILE_OPTIONS>)
  target_link_libraries(lockstep_shared_program INTERFACE ${implementation})
endif()

# lockstep_add_program(<target> <source>...)
function(lockstep_add_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE lockstep_shared_program)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
endfunction()
