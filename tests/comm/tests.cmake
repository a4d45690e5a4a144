add_plain_tests(comm/failure comm/mismatch reduce/uneven)
add_kernel_tests(reduce/collectives)
