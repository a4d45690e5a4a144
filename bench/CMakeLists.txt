find_package(benchmark REQUIRED)

lockstep_add_program(lockstep_bench main.cpp limits.cpp embed.cpp pack.cpp rl_logprobs.cpp rl_tokens.cpp)
target_link_libraries(lockstep_bench PRIVATE benchmark::benchmark)

if(NOT cuda_problem)
  lockstep_add_cuda_program(lockstep_cuda_bench cuda/kernels.cu)
  target_link_libraries(lockstep_cuda_bench PRIVATE benchmark::benchmark)
endif()

lockstep_add_program(lockstep_join join.cpp)

lockstep_find_component(mpi mpi_problem)
if(NOT mpi_problem)
  lockstep_add_program(lockstep_bench_collectives EXCLUDE_FROM_ALL collectives.cpp)
  target_link_libraries(lockstep_bench_collectives PRIVATE lockstep::mpi)
endif()
