add_plain_tests(launch/connect launch/hostfile launch/launcher launch/properties)
