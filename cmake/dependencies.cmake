# Every dependency is header-only or static, so that the products need only the C and C++ runtimes. Drivers are opened
# at run time, and only their headers are needed here.

# Links the static archives of these libraries, in this order.
function(link_static target scope)
  foreach(name ${ARGN})
    find_library(TFLARE_LIB_${name} lib${name}.a REQUIRED)
    target_link_libraries(${target} ${scope} ${TFLARE_LIB_${name}})
  endforeach()
endfunction()

find_package(Threads REQUIRED)

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
if(TFLARE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter)
endif()

# cuda.h comes from NVIDIA's PyPI package, or from the directory TFLARE_CUDA_INCLUDE. It is copied so that compile
# commands do not depend on the location of the Python environment.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                OUTPUT_VARIABLE nvidia_directories ERROR_QUIET)
find_file(cuda_header cuda.h PATHS ${TFLARE_CUDA_INCLUDE} ${nvidia_directories} PATH_SUFFIXES cu13/include
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
if(NOT cuda_header)
  message(FATAL_ERROR "cuda.h is missing: ${Python_EXECUTABLE} -m pip install nvidia-cuda-runtime")
endif()
configure_file(${cuda_header} cuda-include/cuda.h COPYONLY)

add_library(tflare_dependencies INTERFACE)
target_include_directories(tflare_dependencies SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/cuda-include)
target_link_libraries(tflare_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# Debian compiles zlib's archive with -fPIE. That links into a shared object only if its symbols stay local, which each
# product's version script ensures.
link_static(tflare_dependencies INTERFACE minizip z)

# How glslang is split into archives depends on its release.
target_link_libraries(tflare_dependencies INTERFACE -Wl,--start-group)
link_static(tflare_dependencies INTERFACE glslang glslang-default-resource-limits)
foreach(name SPIRV MachineIndependent GenericCodeGen OGLCompiler OSDependent SPIRV-Tools-opt SPIRV-Tools)
  find_library(TFLARE_LIB_${name} lib${name}.a)
  if(TFLARE_LIB_${name})
    target_link_libraries(tflare_dependencies INTERFACE ${TFLARE_LIB_${name}})
  endif()
endforeach()
target_link_libraries(tflare_dependencies INTERFACE -Wl,--end-group)
