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

lockstep_add_program(linkage linkage/main.cpp $<TARGET_OBJECTS:linkage_side>)
add_dependencies(linkage linkage_first linkage_second)
set_target_properties(linkage PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(linkage PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(linkage/main.cpp linkage/side.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O0>)
add_test(NAME linkage COMMAND linkage $<TARGET_FILE:linkage_first> $<TARGET_FILE:linkage_second>)
set_tests_properties(linkage PROPERTIES LABELS linkage TIMEOUT 120)
