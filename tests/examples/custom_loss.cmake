cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

# Of the 36 live tokens, 22 have A = 1 and 14 have A = -1. At its least, a token's loss is -A - 0.1.
run(0)
expect_match("${output}" "update  0: loss -0.2222, ratio 1.000")
expect_match("${output}" "update 40: loss -0.3222, ratio 1.200 where A > 0 and 0.800 where A < 0")
