find_package(benchmark REQUIRED)

lockstep_add_program(lockstep_bench main.cpp limits.cpp embed.cpp pack.cpp rl_logprobs.cpp rl_tokens.cpp)
target_link_libraries(lockstep_bench PRIVATE benchmark::benchmark)

if(NOT cuda_problem)
  lockstep_add_cuda_program(lockstep_cuda_bench cuda/kernels.cu)
  target_link_libraries(lockstep_cuda_bench PRIVATE benchmark::benchmark)
endif()

lockstep_add_program(lockstep_join join.cpp)
