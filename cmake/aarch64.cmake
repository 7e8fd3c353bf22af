# A toolchain file that cross-builds for 64-bit Arm with clang and lld. Set CMAKE_SYSROOT to a tree that holds the
# target's libraries, with GCC's under opt/gcc as conda-forge lays them out; tests/arm/run creates one.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_LINKER_TYPE LLD)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

file(GLOB gcc ${CMAKE_SYSROOT}/opt/gcc/lib/gcc/aarch64-conda-linux-gnu/*)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${gcc}/include/c++ ${gcc}/include/c++/aarch64-conda-linux-gnu)
set(CMAKE_C_FLAGS_INIT --gcc-install-dir=${gcc})
set(CMAKE_CXX_FLAGS_INIT --gcc-install-dir=${gcc})
