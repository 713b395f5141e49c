cmake_minimum_required(VERSION 3.21)
project(lastbit VERSION 0.1.0 LANGUAGES C CXX)

option(LASTBIT_SIMD "Build the Highway kernels" ON)
option(LASTBIT_OPENMP "Use OpenMP threads if the compiler has them" ON)
option(LASTBIT_CUDA "Build the CUDA kernels" OFF)
option(LASTBIT_TOOLS "Build the command line" ${PROJECT_IS_TOP_LEVEL})
option(LASTBIT_BENCH "Build the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(LASTBIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LASTBIT_PYTHON "Build the Python extension" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/dependencies.cmake)

add_subdirectory(core)
add_subdirectory(simd)

if(LASTBIT_CUDA)
  add_subdirectory(gpu)
endif()

if((LASTBIT_TOOLS OR LASTBIT_TESTS) AND EXISTS ${PROJECT_SOURCE_DIR}/tools/CMakeLists.txt) # PENDING
  add_subdirectory(tools)
endif()

if(LASTBIT_BENCH AND EXISTS ${PROJECT_SOURCE_DIR}/tools/bench/CMakeLists.txt) # PENDING
  add_subdirectory(tools/bench)
endif()

if(LASTBIT_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt) # PENDING
  enable_testing()
  add_subdirectory(tests)
endif()

if(LASTBIT_PYTHON)
  add_subdirectory(python)
endif()
