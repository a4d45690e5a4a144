include("${CMAKE_CURRENT_LIST_DIR}/lockstepTargets.cmake")

foreach(lockstep_component IN LISTS lockstep_FIND_COMPONENTS)
  set(lockstep_${lockstep_component}_FOUND FALSE)
  if(lockstep_FIND_REQUIRED_${lockstep_component})
    set(lockstep_FOUND FALSE)
    set(lockstep_NOT_FOUND_MESSAGE
        "lockstep ${lockstep_VERSION} has no component '${lockstep_component}'; link lockstep::lockstep")
  endif()
endforeach()
unset(lockstep_component)
