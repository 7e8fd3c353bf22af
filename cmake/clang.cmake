# A toolchain file for clang-tidy and libFuzzer, which need clang. It uses the C++ library of the `g++` on PATH, which
# clang does not find outside /usr.
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)

execute_process(COMMAND g++ -x c++ -E -v /dev/null OUTPUT_QUIET ERROR_VARIABLE search COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n /[^\n ]*/c\\+\\+[^\n ]*" include_directories "${search}")
string(REPLACE "\n " "" CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES "${include_directories}")
set(CMAKE_CXX_FLAGS_INIT -nostdinc++)

execute_process(COMMAND g++ -print-file-name=libstdc++.a OUTPUT_VARIABLE archive COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET archive PARENT_PATH library_directory)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -L${library_directory})
endforeach()
