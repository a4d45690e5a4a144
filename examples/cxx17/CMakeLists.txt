# Only this library sees lockstep, so only its file is C++20 and has IEEE arithmetic.
add_library(cxx17_step STATIC step.cpp)
target_link_libraries(cxx17_step PRIVATE lockstep_shared_program)
target_compile_options(cxx17_step PRIVATE -fno-fast-math)

add_executable(cxx17_trainer main.cpp)
target_link_libraries(cxx17_trainer PRIVATE cxx17_step)
set_target_properties(cxx17_trainer PROPERTIES CXX_STANDARD 17)
target_compile_options(cxx17_trainer PRIVATE -Ofast -fno-exceptions)
target_link_options(cxx17_trainer PRIVATE -Ofast)
