add_subdirectory(ppo)
add_subdirectory(failures)
add_subdirectory(doctor)
add_subdirectory(custom_loss)
add_subdirectory(cxx17)
add_subdirectory(grpo)

add_custom_target(demo COMMAND ppo USES_TERMINAL COMMENT "Running the PPO example")
