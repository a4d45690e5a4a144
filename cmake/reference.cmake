# The `reference` target: Doxygen's pages on the public names. Any warning fails it.
find_program(LOCKSTEP_DOXYGEN doxygen)
if(LOCKSTEP_DOXYGEN)
  configure_file(cmake/Doxyfile.in Doxyfile @ONLY)
  add_custom_target(reference COMMAND ${LOCKSTEP_DOXYGEN} Doxyfile COMMENT "Writing reference/html/index.html")
else()
  add_custom_target(reference
    COMMAND ${CMAKE_COMMAND} -E echo "The reference needs Doxygen. Install it, and configure again."
    COMMAND ${CMAKE_COMMAND} -E false VERBATIM)
endif()
