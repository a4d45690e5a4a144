set(launch_tests launch/connect launch/hostfile launch/launcher launch/link launch/own_transport
                 launch/properties launch/rendezvous)
add_plain_tests(${launch_tests})

# .ci/launch runs it.
lockstep_add_program(launch_worker launch/worker.cpp)

# They spend their time in the kernel, and compile in half the time unoptimised.
list(TRANSFORM launch_tests APPEND _test.cpp)
set_source_files_properties(${launch_tests} launch/worker.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O0>)
