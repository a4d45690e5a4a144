lockstep_add_program(custom_loss main.cpp)
