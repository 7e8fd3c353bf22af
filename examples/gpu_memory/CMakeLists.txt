cmake_minimum_required(VERSION 4.4)
project(gpu_memory CXX)

if(NOT TARGET tflare::tflare)
  find_package(tflare 0.1 REQUIRED)
endif()

# Each example is built if its API's libraries are there.
function(add_example name)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE tflare::tflare ${ARGN})
endfunction()

find_library(OPENCL NAMES OpenCL libOpenCL.so.1)
if(OPENCL)
  add_example(opencl_buffers ${OPENCL})
endif()

find_library(EGL EGL)
find_library(GLES GLESv2)
if(EGL AND GLES)
  add_example(gles_buffers ${EGL} ${GLES})
endif()

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_example(cuda_pointers CUDA::cudart_static)
endif()
