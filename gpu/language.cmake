# Included by the top level: CMake needs the language in the folder that defines the library too.

# Machine code for Turing, Ampere (which Ada runs) and Hopper. The PTX serves whatever is newer, and
# Jetson Orin, which runs no other GPU's machine code.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit 12.0 REQUIRED)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # It does not know that nvcc has this option.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
