# run(<exit status> <argument>...) runs PROGRAM, and sets `output` and `errors` to what it printed.
function(run wanted_status)
  execute_process(COMMAND ${PROGRAM} ${ARGN}
                  RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT status STREQUAL wanted_status)
    message(FATAL_ERROR "'${ARGN}' exited with ${status}, not ${wanted_status}:\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
  set(errors "${errors}" PARENT_SCOPE)
endfunction()

function(expect_match text pattern)
  if(NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "Nothing matches '${pattern}' in:\n${text}")
  endif()
endfunction()
