cmake_minimum_required(VERSION 3.21)
project(lastbit VERSION 0.1.0 DESCRIPTION "Bit-exact kernels for hybrid and video models" LANGUAGES C CXX)

# The build keeps the bits with GCC's and Clang's options, which these would ignore.
if(MSVC)
  message(FATAL_ERROR "lastbit: expected GCC or Clang with GCC's options, such as MinGW-w64's, got "
                      "${CMAKE_CXX_COMPILER_ID} with MSVC's. See docs/install.md.")
endif()

# Without an operating system the embedded profile is the default.
string(COMPARE EQUAL "${CMAKE_SYSTEM_NAME}" Generic bare_metal)
option(LASTBIT_EMBEDDED "No heap, exceptions, RTTI, threads, stdio or static constructors" ${bare_metal})

set(hosted ON)
set(developing ${PROJECT_IS_TOP_LEVEL})
set(default_build_type Release)
if(LASTBIT_EMBEDDED)
  set(hosted OFF)
  set(developing OFF)
  set(default_build_type MinSizeRel)
endif()

option(LASTBIT_SIMD "Build the Highway kernels" ${hosted})
option(LASTBIT_THREADS "Spread a call over the processors" ${hosted})
option(LASTBIT_OPENMP "Take those threads from OpenMP if the compiler has it" ${hosted})
option(LASTBIT_CUDA "Build the CUDA kernels" OFF)
option(LASTBIT_TOOLS "Build the command line" ${developing})
option(LASTBIT_BENCH "Build the benchmark" ${developing})
option(LASTBIT_TESTS "Build the tests" ${developing})
option(LASTBIT_PYTHON "Build the Python extension" OFF)
include(CMakeDependentOption)
cmake_dependent_option(LASTBIT_ONNXRUNTIME "Build the operator library for ONNX Runtime" ${developing} hosted OFF)
option(LASTBIT_LLAMA "Build the backend for the pinned llama.cpp" OFF)
set(LASTBIT_LLAMA_SOURCE "" CACHE PATH "Build the backend for this checkout of llama.cpp")
option(LASTBIT_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})

if(LASTBIT_EMBEDDED)
  set(LASTBIT_THREADS OFF)
endif()
if(LASTBIT_EMBEDDED AND (LASTBIT_OPENMP OR LASTBIT_CUDA))
  message(FATAL_ERROR "LASTBIT_EMBEDDED: expected LASTBIT_OPENMP and LASTBIT_CUDA to be OFF, got "
                      "${LASTBIT_OPENMP} and ${LASTBIT_CUDA}")
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE ${default_build_type} CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(GNUInstallDirs)
include(cmake/precompile.cmake)
include(cmake/simd_targets.cmake)
include(cmake/dependencies.cmake)
include(cmake/threads.cmake)

if(LASTBIT_CUDA)
  include(gpu/language.cmake)
endif()

add_subdirectory(core)
add_subdirectory(simd)
include(cmake/runtime.cmake)

if(PROJECT_IS_TOP_LEVEL) # As in the library, a new dtype stops the build wherever it is not handled.
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror=switch>)
endif()

if(LASTBIT_CUDA)
  add_subdirectory(gpu)
endif()

if(LASTBIT_ONNXRUNTIME)
  add_subdirectory(engines/onnxruntime)
endif()

if(LASTBIT_LLAMA_SOURCE)
  add_subdirectory(engines/ggml)
  file(WRITE ${PROJECT_BINARY_DIR}/llama-source ${LASTBIT_LLAMA_SOURCE}) # For tools/dev.
endif()

if(LASTBIT_TOOLS OR LASTBIT_TESTS)
  add_subdirectory(tools/command)
endif()

if(LASTBIT_BENCH)
  add_subdirectory(tools/bench)
endif()

if(LASTBIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(LASTBIT_PYTHON)
  add_subdirectory(python)
endif()

if(LASTBIT_INSTALL)
  include(cmake/install.cmake)
endif()
