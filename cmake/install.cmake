# The installed package holds no absolute path and no architecture, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/lockstep)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(TARGETS lockstep EXPORT lockstep)
install(TARGETS lockstep_fwd EXPORT lockstep INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepTargets.cmake DESTINATION ${package_dir})
install(FILES cmake/lockstepConfig.cmake ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
        DESTINATION ${package_dir})
install(FILES cmake/compile_once.cmake cmake/components.cmake DESTINATION ${package_dir})
install(DIRECTORY cmake/components DESTINATION ${package_dir})
install(DIRECTORY include/lockstep TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/lockstep)

file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/lockstep.pc.in lockstep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lockstep.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)  # Nothing that is installed is built.
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION})
  set(CPACK_SOURCE_GENERATOR TGZ)
  string(REGEX REPLACE "[][+.*?^$()|]" "\\\\\\0" source_pattern "${PROJECT_SOURCE_DIR}")
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git(/|$)" "^${source_pattern}/build[^/]*/" "cache_*/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
