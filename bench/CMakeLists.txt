find_package(benchmark REQUIRED)

lockstep_add_program(lockstep_bench main.cpp limits.cpp embed.cpp pack.cpp rl_distillation.cpp rl_lists.cpp rl_logprobs.cpp
                     rl_sampling.cpp rl_tokens.cpp rl_trainers.cpp rl_turns.cpp)
target_link_libraries(lockstep_bench PRIVATE benchmark::benchmark ${CMAKE_DL_LIBS})

lockstep_add_program(lockstep_join join.cpp)
lockstep_add_program(lockstep_bench_train EXCLUDE_FROM_ALL train.cpp)

lockstep_find_component(mpi mpi_problem)
if(NOT mpi_problem)
  lockstep_add_program(lockstep_bench_collectives EXCLUDE_FROM_ALL collectives.cpp)
  target_link_libraries(lockstep_bench_collectives PRIVATE lockstep::mpi ${CMAKE_DL_LIBS})
endif()
