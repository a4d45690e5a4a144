# What the package tests share. Each is a function of the script that includes this, and runs in an
# empty WORK. Their CMake code and commands are taken from the manual.
cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})
set(ENV{CXX} ${COMPILER})

# Each of these compiles the implementation again, or runs nvcc on the whole library.
if(CASE MATCHES "separate|cuda|nccl" AND NOT CASE STREQUAL "installed.separate" AND NOT DEFINED ENV{LOCKSTEP_LARGE_TESTS})
  message("Skipped: it takes a minute or more. LOCKSTEP_LARGE_TESTS=1 runs it.")
  set(CASE "")
endif()
set(separate OFF)
if(CASE MATCHES "(.*)\\.separate$")
  set(CASE ${CMAKE_MATCH_1})
  set(separate ON)
endif()

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${WORK} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Sets `block` to the first block in `language` after a page's `heading`.
function(read_block page heading language)
  file(READ ${SOURCE}/${page} text)
  if(NOT text MATCHES "# ${heading}\n(.*)")
    message(FATAL_ERROR "${page} has no heading '${heading}'")
  endif()
  if(NOT CMAKE_MATCH_1 MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "${page} has no ${language} block under '${heading}'")
  endif()
  set(block "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# run_commands(<heading> [<page>])
function(run_commands heading)
  list(APPEND ARGN install)
  list(GET ARGN 0 page)
  read_block(docs/guide/${page}.md "${heading}" sh)
  # Unoptimised, for time, and so that every call between instruction sets really crosses.
  string(REPLACE "c++ -std=c++20 -O2" "'${COMPILER}' -std=c++20" block "${block}")
  string(REPLACE "nvcc -std=c++20 -O2" "nvcc -std=c++20" block "${block}")
  file(WRITE ${WORK}/commands.sh "${block}")
  cmake_path(GET CMAKE_COMMAND PARENT_PATH tools)
  run(${CMAKE_COMMAND} -E env "PATH=${tools}:$ENV{PATH}" sh -e commands.sh)
endfunction()

function(copy_lockstep)
  foreach(part IN ITEMS CMakeLists.txt LICENSE cmake examples include)
    file(COPY ${SOURCE}/${part} DESTINATION ${WORK}/lockstep PATTERN pytorch EXCLUDE)
  endforeach()
endfunction()

# Installs lockstep, moves it to WORK/<folder>, and removes what it came from.
function(install_lockstep folder)
  copy_lockstep()
  set(ENV{prefix} ${WORK}/prefix)
  run_commands(Installed)
  file(RENAME ${WORK}/prefix ${WORK}/${folder})
  file(REMOVE_RECURSE ${WORK}/lockstep ${WORK}/build)
  set(ENV{prefix} ${WORK}/${folder})
  set(ENV{CMAKE_PREFIX_PATH} ${WORK}/${folder})
endfunction()

# write_project(<source file> <code>): a project in WORK whose program is `trainer`.
function(write_project main code)
  set(project "project(trainer LANGUAGES CXX)\n")
  if(code MATCHES "^(project[^\n]*\n)(.*)")
    set(project "${CMAKE_MATCH_1}")
    set(code "${CMAKE_MATCH_2}")
  endif()
  if(separate)
    read_block(docs/guide/compile-once.md "With CMake" cmake)
    string(REGEX MATCH "^[^\n]*\n" option "${block}")
    string(APPEND project "${option}")
  endif()
  file(WRITE ${WORK}/CMakeLists.txt
       "cmake_minimum_required(VERSION 3.25)\n${project}add_executable(trainer \"${main}\")\n${code}")
endfunction()

# The build type None is unoptimised, for time.
function(build_project)
  run(${CMAKE_COMMAND} -S . -B user "-DCMAKE_RUNTIME_OUTPUT_DIRECTORY=${WORK}" -DCMAKE_BUILD_TYPE=None ${ARGN})
  run(${CMAKE_COMMAND} --build user)
  file(GLOB_RECURSE built ${WORK}/user/liblockstep_implementation.a)
  if((separate AND NOT built) OR (built AND NOT separate))
    message(FATAL_ERROR "Separate compilation is ${separate}, and the implementation is '${built}'")
  endif()
endfunction()
