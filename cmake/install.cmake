# The installed package holds no absolute path and no architecture, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/lockstep)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(TARGETS lockstep EXPORT lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepTargets.cmake DESTINATION ${package_dir})
install(FILES cmake/lockstepConfig.cmake ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
        DESTINATION ${package_dir})
install(FILES cmake/components.cmake DESTINATION ${package_dir})
install(DIRECTORY cmake/components DESTINATION ${package_dir})
install(DIRECTORY include/lockstep TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/lockstep)
