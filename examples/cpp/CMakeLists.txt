cmake_minimum_required(VERSION 3.22)
project(run_model CXX)

if(NOT TARGET tflare::tflare)
  find_package(tflare 0.1 REQUIRED)
endif()
add_executable(run_model run_model.cc)
target_link_libraries(run_model PRIVATE tflare::tflare)
