# Under FLAG, each public header gives one error, which holds MESSAGE.
file(GLOB_RECURSE headers ${INCLUDE}/lockstep/*.hpp)
# The first two work anywhere, and the rest start with another library's headers.
list(FILTER headers EXCLUDE REGEX "/(fwd|version)\\.hpp|/detail/|/mpi|/interop/(cblas|dlpack|torch)")
foreach(header IN LISTS headers)
  execute_process(COMMAND ${COMPILER} -std=c++20 ${FLAG} -fsyntax-only -I${INCLUDE} -include ${header} -x c++ /dev/null
                  ERROR_VARIABLE said)
  string(REGEX MATCHALL "error:[^\n]*" errors "${said}")
  list(LENGTH errors count)
  if(NOT count EQUAL 1 OR NOT errors MATCHES "${MESSAGE}")
    string(SUBSTRING "${said}" 0 2000 said)
    message(SEND_ERROR "${header} gave ${count} errors under ${FLAG}:\n${said}")
  endif()
endforeach()
