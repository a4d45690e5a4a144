# Each case is a function in one of the scripts here, which run the examples as a user would.
function(add_example_test script program case)
  add_test(NAME examples.${script}.${case}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${program}> -DCASE=${case}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/${script}.cmake)
  set_tests_properties(examples.${script}.${case} PROPERTIES LABELS examples)
endfunction()

foreach(program IN ITEMS misaligned_all_reduce mismatched_collectives disturbed_rendezvous
                         position_out_of_range split_invariant_loss)
  add_example_test(failures ${program} ${program})
endforeach()

add_example_test(custom_loss custom_loss finds_its_optimum)
add_example_test(cxx17 cxx17_trainer calls_through_one_file)

foreach(case IN ITEMS learns_by_default learns_chinese_on_one_rank learns_arabic_on_three_ranks
                      learns_from_a_tiny_file runs_on_many_ranks repeats_with_a_seed
                      reads_every_encoding_alike bounds_a_huge_file refuses_bad_files
                      refuses_bad_flags shows_help)
  add_example_test(ppo ppo ${case})
endforeach()
