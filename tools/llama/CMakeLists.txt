# llama.cpp's own programs, as `tools/dev llama` builds them. The backend is not built here.
cmake_minimum_required(VERSION 3.21)
project(lastbit-llama LANGUAGES C CXX)

set(LASTBIT_LLAMA_SOURCE "" CACHE PATH "A checkout of llama.cpp")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(CREATE_LINK ${LASTBIT_LLAMA_SOURCE} ${PROJECT_BINARY_DIR}/source SYMBOLIC)

foreach(part COMMON TOOLS SERVER TESTS)
  option(LLAMA_BUILD_${part} "" ON)
endforeach()
option(LLAMA_USE_PREBUILT_UI "Download the server's web page while building" OFF)
option(LLAMA_ALL_WARNINGS "" OFF)
# llama.cpp asks git for its version, and must not get that of a repository around it.
cmake_path(GET LASTBIT_LLAMA_SOURCE PARENT_PATH around)
set(ENV{GIT_CEILING_DIRECTORIES} ${around})
add_subdirectory(${LASTBIT_LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)

# The constants and inputs that llama.cpp computes itself, and the weights that it quantises, then
# round on Arm as they do on x86. The kernels of its CPU backend keep their flags.
foreach(library llama ggml-base)
  target_compile_options(${library} PRIVATE -ffp-contract=off)
endforeach()

add_library(load-backends OBJECT load_backends.cpp)
target_link_libraries(load-backends PUBLIC ggml)
target_compile_features(load-backends PRIVATE cxx_std_20)
foreach(program llama-cli llama-server llama-bench llama-batched-bench llama-perplexity llama-quantize
                test-backend-ops test-llama-archs)
  target_link_libraries(${program} PRIVATE load-backends)
  set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL OFF)
endforeach()
foreach(program llama-batched-bench llama-perplexity)
  target_sources(${program} PRIVATE flush_log.cpp)
endforeach()

add_subdirectory(../../tests/llama tests EXCLUDE_FROM_ALL)
