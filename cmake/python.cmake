# The Python package. A wheel also holds the command and the delegate; any other build leaves the package importable
# from the python directory of the build tree.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(tflare_python NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP python/native.cc python/gil.cc)
target_link_libraries(tflare_python PRIVATE tflare_engine)
limit_exports(tflare_python python/exports.map)
embed_cxx_library(tflare_python)
set(package ${PROJECT_BINARY_DIR}/python/tflare)
set_target_properties(tflare_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS tflare_python tflare_delegate LIBRARY DESTINATION tflare)
  install(TARGETS tflare_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/tflare python/tflare/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry ${entries})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/tflare/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ../../libtflare_delegate.so ${package}/libtflare_delegate.so SYMBOLIC)
endif()
