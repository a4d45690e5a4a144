# Builds lockstep's implementation file in the user's tree, as a static library.

# lockstep_add_implementation(<component>), where the component is lockstep, cuda or nccl.
# Sets `implementation` to the library. Linking it defines LOCKSTEP_SEPARATE_COMPILATION.
function(lockstep_add_implementation component)
  if(component STREQUAL "lockstep")
    set(implementation lockstep_implementation)
    set(source implementation.cpp)
    set(header implementation.hpp)
  else()
    lockstep_add_implementation(lockstep)
    set(implementation lockstep_implementation_cuda)
    set(source implementation.cu)
    set(header implementation.cuh)
  endif()

  if(NOT TARGET ${implementation})
    set(source ${CMAKE_BINARY_DIR}/lockstep_implementation/${source})
    file(CONFIGURE OUTPUT ${source} CONTENT "#include <lockstep/${header}>\n")
    add_library(${implementation} STATIC EXCLUDE_FROM_ALL ${source})
    message(STATUS "lockstep: <lockstep/${header}> is compiled once, in ${implementation}")
    set_target_properties(${implementation} PROPERTIES POSITION_INDEPENDENT_CODE ON
                          CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
    if(NOT LOCKSTEP_BUILD_TESTS)
      target_compile_options(${implementation} PRIVATE -w)  # A project's -Werror is for its own code.
    endif()
    target_compile_definitions(${implementation} PUBLIC LOCKSTEP_SEPARATE_COMPILATION)
    # lockstep::lockstep may link this library, so its settings are copied and not linked.
    foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_FEATURES COMPILE_OPTIONS)
      get_target_property(value lockstep::lockstep INTERFACE_${property})
      set_property(TARGET ${implementation} APPEND PROPERTY ${property} "${value}")
    endforeach()
    # The kernels are optimised in a debug build too, unless the project's flags name a level.
    set(language CXX)
    if(component STREQUAL "lockstep")
      target_compile_options(${implementation} PRIVATE -fno-fast-math -fexceptions)
    else()
      set(language CUDA)
      target_link_libraries(${implementation} PUBLIC lockstep_implementation)
      target_compile_definitions(${implementation} PRIVATE LOCKSTEP_DEVICE_ONLY
        $<$<NOT:$<BOOL:$<TARGET_PROPERTY:LOCKSTEP_WITH_NCCL>>>:LOCKSTEP_NO_NCCL>)
    endif()
    if(NOT CMAKE_${language}_FLAGS MATCHES "(^| )-O")
      target_compile_options(${implementation} BEFORE PRIVATE $<$<OR:$<CONFIG:>,$<CONFIG:Debug>>:-O2>)
    endif()
  endif()

  if(component STREQUAL "nccl")
    set_target_properties(${implementation} PROPERTIES LOCKSTEP_WITH_NCCL ON)
    target_include_directories(${implementation} SYSTEM PRIVATE ${LOCKSTEP_NCCL_INCLUDE_DIR})
    target_link_libraries(${implementation} PRIVATE ${LOCKSTEP_NCCL_LIBRARY})
  endif()
  set(implementation ${implementation} PARENT_SCOPE)
endfunction()

# Under LOCKSTEP_SEPARATE_COMPILATION, makes `target` bring the implementation of `component`.
function(lockstep_link_implementation target component)
  if(LOCKSTEP_SEPARATE_COMPILATION AND NOT component STREQUAL "mpi")
    lockstep_add_implementation(${component})
    # An installed package stays headers only, and leaves the choice to its own user.
    # target_link_libraries would refuse a target that a parent folder's find_package imported.
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES $<BUILD_INTERFACE:${implementation}>)
  endif()
endfunction()
