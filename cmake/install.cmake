# The libraries, their headers, the command, and a package for find_package(tflare).
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tflare)
set_target_properties(tflare_delegate PROPERTIES EXPORT_NAME delegate)
install(TARGETS tflare_library tflare_delegate EXPORT tflare INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tflare_cli)
install(DIRECTORY include/tflare TYPE INCLUDE)
install(EXPORT tflare NAMESPACE tflare:: FILE tflare-config.cmake DESTINATION ${package_directory})
write_basic_package_version_file(tflare-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tflare-config-version.cmake DESTINATION ${package_directory})
