add_library(linkage_side OBJECT linkage/side.cpp)
target_link_libraries(linkage_side PRIVATE lockstep_program)
set_target_properties(linkage_side PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
foreach(library IN ITEMS linkage_first linkage_second)
  add_library(${library} MODULE $<TARGET_OBJECTS:linkage_side>)
endforeach()
# The second has its own copy even of the standard library's statics.
file(CONFIGURE OUTPUT linkage.map CONTENT "{ global: this_side; local: *; };\n")
target_link_options(linkage_second PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/linkage.map)

set_source_files_properties(linkage/main.cpp linkage/side.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O0>)

# add_linkage_test(<name> <mode's target> <side>): the program always loads the header-only libraries.
function(add_linkage_test name mode side)
  add_executable(${name} linkage/main.cpp ${side})
  add_dependencies(${name} linkage_first linkage_second)
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON)
  target_link_libraries(${name} PRIVATE ${mode} ${CMAKE_DL_LIBS})
  add_test(NAME ${name} COMMAND ${name} $<TARGET_FILE:linkage_first> $<TARGET_FILE:linkage_second>)
  set_tests_properties(${name} PROPERTIES LABELS linkage TIMEOUT 120)
endfunction()

add_linkage_test(linkage lockstep_program $<TARGET_OBJECTS:linkage_side>)
# One file of this program is header-only, and the other calls the implementation.
add_linkage_test(linkage_mixed lockstep_shared_program $<TARGET_OBJECTS:linkage_side>)
# Its files are built for another -march than the implementation.
add_linkage_test(linkage_separate lockstep_shared_program linkage/side.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
  target_compile_options(linkage_separate PRIVATE -march=native)
endif()
