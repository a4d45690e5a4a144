# Sets doctest_include to a folder that holds doctest/doctest.h, or to nothing.
# No step is fatal, so that the demo still builds on a machine with no network.
option(LOCKSTEP_OFFLINE "Never try to download doctest" OFF)
find_path(LOCKSTEP_DOCTEST_DIR doctest/doctest.h DOC "A folder that holds doctest/doctest.h")
if(LOCKSTEP_DOCTEST_DIR)
  set(doctest_include ${LOCKSTEP_DOCTEST_DIR})
  return()
endif()

set(doctest_root ${PROJECT_BINARY_DIR}/doctest)
set(doctest_include ${doctest_root}/usr/include)
set(doctest_header ${doctest_include}/doctest/doctest.h)
file(MAKE_DIRECTORY ${doctest_root})

if(NOT EXISTS ${doctest_header} AND NOT LOCKSTEP_OFFLINE)
  file(DOWNLOAD https://raw.githubusercontent.com/doctest/doctest/v2.4.9/doctest/doctest.h
       ${doctest_root}/download STATUS ignored TIMEOUT 30 TLS_VERIFY ON)
  if(EXISTS ${doctest_root}/download)
    file(SHA256 ${doctest_root}/download doctest_hash)
    if(doctest_hash STREQUAL "041dced3b82ed2d6c920977fcba16e8b9e49daaa200c81ba0ccec529a4f1fd5d")
      configure_file(${doctest_root}/download ${doctest_header} COPYONLY)
    endif()
  endif()
endif()

# Where only a package mirror is reachable. Package lists of our own need no root.
find_program(LOCKSTEP_APT_GET apt-get)
if(NOT EXISTS ${doctest_header} AND LOCKSTEP_APT_GET AND NOT LOCKSTEP_OFFLINE)
  file(MAKE_DIRECTORY ${doctest_root}/lists/partial)
  set(apt ${LOCKSTEP_APT_GET} -o Dir::State::Lists=${doctest_root}/lists -o Dir::Cache=${doctest_root})
  execute_process(COMMAND ${apt} update TIMEOUT 120 OUTPUT_QUIET ERROR_QUIET)
  execute_process(COMMAND ${apt} download doctest-dev WORKING_DIRECTORY ${doctest_root}
                  TIMEOUT 120 OUTPUT_QUIET ERROR_QUIET)
  file(GLOB doctest_package ${doctest_root}/doctest-dev*.deb)
  if(doctest_package)
    execute_process(COMMAND dpkg-deb -x ${doctest_package} ${doctest_root})
  endif()
  file(REMOVE_RECURSE ${doctest_root}/lists)
endif()

if(NOT EXISTS ${doctest_header})
  unset(doctest_include)
endif()
