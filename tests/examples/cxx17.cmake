cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

# The returns are 1, 2 and 4, whose mean and unbiased variance are both 7/3.
run(0)
expect_match("${output}" "^-0.8729 -0.2182 1.0911 0.0000 \n")
expect_match("${output}" "lockstep::gae: gamma is 2; give a number from 0 to 1 \\(called at step.cpp")
