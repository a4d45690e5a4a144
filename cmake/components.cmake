# Makes the optional targets on the user's machine, for the installed package and the source tree.
#
# components/<name>.cmake looks for one dependency. It sets `libraries`, or `problem` to what is
# missing and the remedy.
include(${CMAKE_CURRENT_LIST_DIR}/compile_once.cmake)

# lockstep_find_component(<name> <variable>)
# Defines lockstep::<name> and empties the variable, or sets the variable to the reason why not.
function(lockstep_find_component name outcome)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/components)
  set(problem "")
  set(libraries "")
  if(NOT EXISTS ${folder}/${name}.cmake)
    file(GLOB known RELATIVE ${folder} ${folder}/*.cmake)
    list(TRANSFORM known REPLACE "\\.cmake$" "")
    list(JOIN known ", " known)
    set(problem "lockstep has no component '${name}'. It has: ${known}.")
  elseif(NOT TARGET lockstep::${name})
    include(${folder}/${name}.cmake)
    if(NOT problem AND LOCKSTEP_SEPARATE_COMPILATION AND NOT name STREQUAL "mpi" AND NOT CMAKE_CUDA_COMPILER_LOADED)
      set(problem "lockstep::${name} compiles a .cu file under LOCKSTEP_SEPARATE_COMPILATION. \
Add CUDA to the LANGUAGES of project(), or call enable_language(CUDA) first.")
    endif()
    if(NOT problem)
      add_library(lockstep::${name} INTERFACE IMPORTED ${lockstep_target_scope})
      target_link_libraries(lockstep::${name} INTERFACE lockstep::lockstep ${libraries})
      lockstep_link_implementation(lockstep::${name} ${name})
    endif()
  endif()
  set(${outcome} "${problem}" PARENT_SCOPE)
endfunction()
