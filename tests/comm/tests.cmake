add_plain_tests(comm/failure comm/mismatch comm/record comm/soak comm/surroundings comm/transports reduce/lists reduce/uneven)
add_plain_tests(comm/plans comm/quoting comm/scopes)
add_kernel_tests(reduce/collectives reduce/norm)
target_sources(lockstep_tests PRIVATE support/allocations.cpp)

# The conformance suite and the seeded programs, compiled once for every transport.
add_library(lockstep_scenarios OBJECT comm/scenario.cpp)
target_include_directories(lockstep_scenarios PUBLIC .)
target_link_libraries(lockstep_scenarios PRIVATE lockstep_shared_program)
target_link_libraries(lockstep_tests PRIVATE lockstep_scenarios)

# CMake's own parser reads the trace that comm.record leaves.
add_test(NAME comm.trace COMMAND ${CMAKE_COMMAND} -DTRACE=flight_trace.json -P ${CMAKE_CURRENT_LIST_DIR}/check_trace.cmake)
set_tests_properties(comm.record PROPERTIES FIXTURES_SETUP trace)
set_tests_properties(comm.trace PROPERTIES FIXTURES_REQUIRED trace LABELS comm)

# .ci/mpi builds and runs it.
if(NOT mpi_problem)
  lockstep_add_program(lockstep_mpi_tests EXCLUDE_FROM_ALL comm/mpi_main.cpp comm/mpi_send_audit.cpp)
  target_link_libraries(lockstep_mpi_tests PRIVATE lockstep::mpi lockstep_scenarios)
endif()
