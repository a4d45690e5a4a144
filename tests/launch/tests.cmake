add_plain_tests(launch/connect launch/encodings launch/hostfile launch/launcher launch/link
                launch/own_transport launch/properties launch/rendezvous)

# .ci/launch runs these.
lockstep_add_program(launch_worker launch/worker.cpp)
lockstep_add_program(launch_rollouts launch/rollouts.cpp)
