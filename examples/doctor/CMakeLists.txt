lockstep_add_program(doctor main.cpp)
