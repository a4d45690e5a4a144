# Runs the commands that the tutorial shows for STAGE, in the FOLDER that has its program, and
# compares what they print with the page.
include(${CMAKE_CURRENT_LIST_DIR}/markdown.cmake)

set(page docs/guide/tutorial.md)
cmake_path(GET STAGE STEM program)
# The tests link the implementation that is already compiled, so this command is only compared.
set(build "c++ -std=c++20 -O2 -pthread")
if(STAGE MATCHES "\\.cu$")
  set(build "nvcc -std=c++20 -O2 -arch=sm_80")
endif()
set(build "$ ${build} -I lockstep/include ${STAGE} -o ${program}\n")

read_page(${page})
foreach(line IN LISTS blocks)
  string(FIND "${code_${line}}" "${build}" place)
  if(place EQUAL 0)
    set(shown "${code_${line}}")
    set(origin ${page}:${line})
  endif()
endforeach()
string(REGEX MATCHALL "\n\\$ [^\n]+" commands "${shown}")
if(NOT commands)
  message(FATAL_ERROR "No block of ${page} runs ${program} after this line:\n${build}")
endif()

# A folder for each run, so that no file is left from another.
set(work ${FOLDER}/${program}.run)
file(REMOVE_RECURSE ${work})
file(MAKE_DIRECTORY ${work})
file(CREATE_LINK ${FOLDER}/${program} ${work}/${program} SYMBOLIC)
set(printed "${build}")
foreach(command IN LISTS commands)
  string(SUBSTRING "${command}" 3 -1 command)
  execute_process(COMMAND ${LAUNCHER} sh -c "${command}" WORKING_DIRECTORY ${work}
                  OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  string(APPEND printed "$ ${command}\n${output}")
endforeach()
if(NOT printed STREQUAL shown)
  message(NOTICE "${printed}")
  message(FATAL_ERROR "${origin}: the commands print what is above, and not what the page shows")
endif()
