# Builds against an installed lastbit:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.21)
project(lastbit-examples LANGUAGES C CXX)

if(NOT TARGET lastbit::lastbit)
  find_package(lastbit 0.1 REQUIRED)
endif()

add_executable(streaming_decoder streaming_decoder.c)
set_target_properties(streaming_decoder PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(streaming_decoder PRIVATE lastbit::lastbit)

add_executable(packed_prefill packed_prefill.cpp)
target_link_libraries(packed_prefill PRIVATE lastbit::lastbit)
