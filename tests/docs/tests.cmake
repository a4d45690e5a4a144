# The manual's C++ blocks, links and quoted messages. The pages are read when the tests run.
#
# A file of contexts/ declares what a page's blocks use, and has `#include "docs/views.md.1"` where
# that page's first C++ block belongs. Its name lists what else it needs, as in linear.blas.inl.

# add_docs_test(<name> <script> [<variable> <list>]...), where <list> names a variable.
function(add_docs_test name script)
  set(definitions "")
  while(ARGN)
    list(POP_FRONT ARGN variable values)
    list(JOIN ${values} "$<SEMICOLON>" value)
    list(APPEND definitions "-D${variable}=${value}")
  endwhile()
  add_test(NAME docs.${name} COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} ${definitions}
                                     -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script}.cmake)
  set_tests_properties(docs.${name} PROPERTIES LABELS docs)
endfunction()

# Sets `problem` to why this machine lacks `need`, or else `folders` to where its headers are.
function(find_docs_need need)
  set(problem "")
  set(folders "")
  if(need MATCHES "^(cuda|nccl)$" AND cuda_problem)
    set(problem "${cuda_problem}")
  elseif(need STREQUAL "nccl")
    lockstep_find_component(nccl problem)
    set(folders ${LOCKSTEP_NCCL_INCLUDE_DIR})
  elseif(need STREQUAL "mpi")
    lockstep_find_component(mpi problem)
    set(folders "$<JOIN:$<TARGET_PROPERTY:lockstep::mpi,INTERFACE_INCLUDE_DIRECTORIES>,$<SEMICOLON>-isystem$<SEMICOLON>>")
  elseif(need STREQUAL "blas")
    find_path(LOCKSTEP_CBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas)
    set(folders ${LOCKSTEP_CBLAS_INCLUDE})
  elseif(NOT need STREQUAL "cuda")
    message(FATAL_ERROR "A file of tests/docs/contexts needs '${need}'. Add that to find_docs_need.")
  endif()
  if(NOT problem AND folders MATCHES "NOTFOUND")
    set(problem "the headers of ${need} were not found")
  endif()
  list(REMOVE_ITEM folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES} "")
  return(PROPAGATE problem folders)
endfunction()

# The library's headers take seconds to parse, so each compiler runs once, and only its front end.
function(add_snippet_tests)
  set(host_command ${CMAKE_CXX_COMPILER} -fsyntax-only -Wall -Wextra -pedantic-errors -Wconversion
                   -Wno-unused-variable -Wno-unused-but-set-variable -Wno-unused-parameter
                   -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
  set(cuda_command ${CMAKE_CUDA_COMPILER} -arch=compute_80 -ptx -fdevice-syntax-only
                   --diag-suppress=177,550)  # Unused variables.
  if(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND cuda_command -ccbin=${CMAKE_CUDA_HOST_COMPILER})
  endif()
  if(LOCKSTEP_WARNINGS_AS_ERRORS)
    list(APPEND host_command -Werror)
    list(APPEND cuda_command --Werror=all-warnings)
  endif()
  set(host_unit ${CMAKE_CURRENT_BINARY_DIR}/docs/host/snippets.cpp)
  set(cuda_unit ${CMAKE_CURRENT_BINARY_DIR}/docs/cuda/snippets.cu)

  file(GLOB contexts CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/contexts/*.inl)
  foreach(context IN LISTS contexts)
    cmake_path(GET context STEM LAST_ONLY name)
    string(REPLACE . ";" needs ${name})
    list(POP_FRONT needs)
    set(side host)
    set(flags "")
    set(problem "")
    foreach(need IN LISTS needs)
      find_docs_need(${need})
      if(problem)
        break()
      elseif(need MATCHES "^(cuda|nccl)$")
        set(side cuda)
      endif()
      foreach(folder IN LISTS folders)
        list(APPEND flags -isystem ${folder})
      endforeach()
    endforeach()
    if(problem)
      add_skipped_test(docs.snippets.${name} docs "${problem}")
    else()
      list(APPEND ${side}_contexts ${context})
      list(APPEND ${side}_command ${flags})
    endif()
  endforeach()

  foreach(side IN ITEMS host cuda)
    if(${side}_contexts)
      list(APPEND ${side}_command -std=c++20 -I${PROJECT_SOURCE_DIR}/include)
      add_docs_test(snippets.${side} snippets
                    CONTEXTS ${side}_contexts UNIT ${side}_unit COMPILE ${side}_command)
    endif()
  endforeach()
endfunction()

add_snippet_tests()
add_docs_test(snippets.none_left_out snippets)
add_docs_test(links links)

set(quoted_programs mismatched_collectives disturbed_rendezvous position_out_of_range)
list(TRANSFORM quoted_programs REPLACE ".+" "$<TARGET_FILE:\\0>")
add_docs_test(messages messages PROGRAMS quoted_programs)
