foreach(name IN ITEMS misaligned_all_reduce mismatched_collectives disturbed_rendezvous
                      position_out_of_range split_invariant_loss)
  lockstep_add_program(${name} ${name}.cpp)
endforeach()
