cmake_minimum_required(VERSION 4.4)
project(tflare VERSION 0.1.0 LANGUAGES CXX)

# Clang is used for the linter and the fuzzer, with GCC's standard library.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <version>\nstatic_assert(_GLIBCXX_RELEASE >= 16);\nint main() {}" TFLARE_HAS_GCC_16)
if(NOT TFLARE_HAS_GCC_16)
  message(FATAL_ERROR "tflare needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} "
                      "${CMAKE_CXX_COMPILER_VERSION}. Set CXX, and start from an empty build directory.")
endif()

option(TFLARE_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(TFLARE_PYTHON "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(TFLARE_FUZZ "Build the fuzzer; tests/fuzz/run sets this, with the sanitizers' flags" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -ffp-contract=off
                    -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld TFLARE_HAS_LLD)
if(TFLARE_HAS_LLD)
  set(CMAKE_LINKER_TYPE LLD)
endif()

include(cmake/dependencies.cmake)

function(glob_sources result)
  list(TRANSFORM ARGN APPEND /*.cc)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Parsing these headers takes almost half of a build. A compiler cache works better without precompiled headers.
function(precompile_headers target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <format> <functional> <map> <memory>
                              <mutex> <numeric> <optional> <ranges> <set> <span> <string> <variant> <vector> ${ARGN})
  endif()
endfunction()

# The engine is compiled once, and linked into each product.
glob_sources(sources src)
glob_sources(product_sources src/cli src/delegate)
list(REMOVE_ITEM sources ${product_sources})
add_library(tflare_engine STATIC ${sources})
target_include_directories(tflare_engine PUBLIC include src)
target_link_libraries(tflare_engine PUBLIC tflare_dependencies)
precompile_headers(tflare_engine)

file(GLOB_RECURSE engine_files CONFIGURE_DEPENDS include/*.h src/*.h src/*.cc)
set(build_id ${PROJECT_BINARY_DIR}/generated/build_id.inc)
add_custom_command(OUTPUT ${build_id} DEPENDS ${engine_files} cmake/build_id.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_id}
                           -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)
set_source_files_properties(src/cache/keys.cc PROPERTIES OBJECT_DEPENDS ${build_id}
                            INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)

# A shared object that exports only what its version script names.
function(limit_exports target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/${script})
endfunction()

# For targets with no C++ interface that may run with an older C++ library, such as in another program's container.
function(embed_cxx_library target)
  target_link_options(${target} PRIVATE -static-libstdc++)
  # libgcc's fp16 arithmetic is linked statically too. The unwinder stays shared, as a process must have only one.
  target_link_libraries(${target} PRIVATE -l:libstdc++.a -l:libgcc.a)
endfunction()

add_library(tflare_library SHARED $<TARGET_OBJECTS:tflare_engine>)
add_library(tflare::tflare ALIAS tflare_library)
target_link_libraries(tflare_library PRIVATE tflare_dependencies)
target_include_directories(tflare_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
# The public headers require only C++20.
target_compile_features(tflare_library PUBLIC cxx_std_20)
set_target_properties(tflare_library PROPERTIES OUTPUT_NAME tflare EXPORT_NAME tflare
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
limit_exports(tflare_library src/api/exports.map)

glob_sources(sources src/delegate)
add_library(tflare_delegate SHARED ${sources})
target_link_libraries(tflare_delegate PRIVATE tflare_engine)
precompile_headers(tflare_delegate)
# Hosts may unload a delegate at any time, while driver threads and interpreter tensors still point into it.
target_link_options(tflare_delegate PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
limit_exports(tflare_delegate src/delegate/exports.map)
embed_cxx_library(tflare_delegate)

glob_sources(sources src/cli)
add_executable(tflare_cli ${sources})
set_target_properties(tflare_cli PROPERTIES OUTPUT_NAME tflare)
target_link_libraries(tflare_cli PRIVATE tflare_engine)
precompile_headers(tflare_cli)
embed_cxx_library(tflare_cli)
link_static(tflare_cli PRIVATE flatbuffers stb exif speexdsp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/cli/commands/check.py)
file(READ src/cli/commands/check.py script)
file(CONFIGURE OUTPUT generated/check_script.inc CONTENT "R\"python(@script@)python\"" @ONLY)
target_include_directories(tflare_cli PRIVATE ${PROJECT_BINARY_DIR}/generated)
set_property(SOURCE src/cli/main.cc src/delegate/entry_points.cc python/native.cc
             PROPERTY COMPILE_DEFINITIONS TFLARE_VERSION="${PROJECT_VERSION}")

if(TFLARE_PYTHON)
  include(cmake/python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(TFLARE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(TFLARE_TESTS)
  find_package(GTest REQUIRED)
  glob_sources(sources tests/cpp)
  add_executable(tflare_tests ${sources})
  target_include_directories(tflare_tests PRIVATE tests/cpp)
  target_link_libraries(tflare_tests PRIVATE tflare_engine GTest::gmock GTest::gtest_main)
  precompile_headers(tflare_tests <gmock/gmock.h>)
  set_property(SOURCE tests/cpp/cache_test.cc
               PROPERTY COMPILE_DEFINITIONS TFLARE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

  # These use only the public headers. The Python tests run them.
  enable_language(C)
  add_library(tflare_c_client MODULE tests/c/client.c)
  target_include_directories(tflare_c_client PRIVATE include)
  target_link_libraries(tflare_c_client PRIVATE tflare_delegate)
  add_subdirectory(examples/cpp)
  add_subdirectory(examples/gpu_memory)

  # The fork workaround recognizes NVIDIA's libraries by their file names.
  add_library(tflare_mock_driver MODULE tests/c/mock_driver.c)
  set_target_properties(tflare_mock_driver PROPERTIES OUTPUT_NAME nvidia-mock)
  add_dependencies(tflare_tests tflare_mock_driver)

  enable_testing()
  # Sharded, so that ctest can run them in parallel.
  foreach(shard RANGE 3)
    add_test(NAME tflare_tests_${shard} COMMAND tflare_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(tflare_tests_${shard} PROPERTIES ENVIRONMENT
                         "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard};TFLARE_CACHE_MB=0")
  endforeach()
endif()
