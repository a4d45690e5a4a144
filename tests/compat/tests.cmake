# The programs are compiled as one, each in a namespace, so that they share the library's kernels.
set(programs checkpoint grpo surface uneven)
set(declarations "")
set(calls "")
foreach(program IN LISTS programs)
  string(APPEND declarations "namespace compat_${program}_cpp { int main(); }\n")
  string(APPEND calls "  if (!strcmp(words[1], \"${program}\")) return compat_${program}_cpp::main();\n")
  add_test(NAME compat.${program} COMMAND compat ${program} WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR}/saved)
  set_tests_properties(compat.${program} PROPERTIES LABELS compat)
endforeach()
file(CONFIGURE OUTPUT compat_main.cpp
     CONTENT "#include <string.h>\n${declarations}int main(int, char** words) {\n${calls}  return 2;\n}\n")

lockstep_add_program(compat ${CMAKE_CURRENT_BINARY_DIR}/compat_main.cpp)
list(TRANSFORM programs REPLACE "(.+)" "compat/\\1.cpp")
add_joined_source(compat joined/compat.cpp FILES ${programs} compat/names.cpp)
target_include_directories(compat PRIVATE . compat)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/joined/compat.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:>:-O0>)

add_test(NAME compat.flight_trace
         COMMAND ${CMAKE_COMMAND} -DTRACE=${CMAKE_CURRENT_LIST_DIR}/saved/flight_trace.v1.json
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/comm/check_trace.cmake)
set_tests_properties(compat.flight_trace PROPERTIES LABELS compat)
