add_plain_tests(launch/connect)
