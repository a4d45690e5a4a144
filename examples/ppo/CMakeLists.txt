lockstep_add_program(ppo main.cpp)
target_compile_definitions(ppo PRIVATE "PPO_DEFAULT_TEXT=\"${lockstep_SOURCE_DIR}/README.md\"")
