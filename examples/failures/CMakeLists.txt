foreach(name IN ITEMS misaligned_all_reduce mismatched_collectives disturbed_rendezvous
                      position_out_of_range split_invariant_loss)
  lockstep_add_program(${name} ${name}.cpp)
  # They do almost no arithmetic, and build in half the time unoptimised.
  set_source_files_properties(${name}.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O0>)
endforeach()
