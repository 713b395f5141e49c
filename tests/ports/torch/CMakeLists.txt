# A project that names GPU architectures in its flags before it adds lastbit; see tests/ports/run.
# None of them has `wgmma`, so lastbit_hopper compiles only if they do not reach it.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C CXX)

set(TORCH_CUDA_ARCH_LIST "8.0;9.0+PTX")
find_package(Torch REQUIRED)
if(NOT CMAKE_CUDA_FLAGS MATCHES gencode)
  message(FATAL_ERROR "expected a PyTorch with CUDA, which adds -gencode; got '${CMAKE_CUDA_FLAGS}'")
endif()
string(APPEND CMAKE_CUDA_FLAGS_RELEASE " -arch=sm_86")
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_89,code=sm_89>)

set(LASTBIT_CUDA ON)
add_subdirectory(lastbit)
