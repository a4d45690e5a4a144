add_plain_tests(launch/connect launch/encodings launch/hostfile launch/launcher launch/link
                launch/own_transport launch/properties launch/rendezvous)

# .ci/launch runs it.
lockstep_add_program(launch_worker launch/worker.cpp)
