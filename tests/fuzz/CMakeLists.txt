set(readers elements metadata npy output_file settings_file wav)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/cli/formats/\\0.cc")
add_executable(tflare_fuzzer fuzzer.cc ${readers})
target_link_libraries(tflare_fuzzer PRIVATE tflare_engine)
link_static(tflare_fuzzer PRIVATE flatbuffers)
target_link_options(tflare_fuzzer PRIVATE -fsanitize=fuzzer)
# Debian builds glslang without the type information that this check needs.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backends/vulkan/spirv.cc DIRECTORY ${PROJECT_SOURCE_DIR}
             APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=vptr)
