# Builds on its own against an installed lastbit, or inside a project that has lastbit::lastbit.
cmake_minimum_required(VERSION 3.21)
project(lastbit-examples LANGUAGES C CXX)
enable_testing()

if(NOT TARGET lastbit::lastbit)
  find_package(lastbit 0.1 REQUIRED)
endif()

# Each example prints a digest of its results, which is the same everywhere.
function(add_example name source digest)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE lastbit::lastbit)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "stack overflow"
    PASS_REGULAR_EXPRESSION "digest ${digest}")
endfunction()

add_example(streaming_decoder streaming_decoder.c bbc45f9d)
add_example(hybrid_layer hybrid_layer.c c933de21)
set_target_properties(streaming_decoder hybrid_layer PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Generic)
  add_example(packed_prefill packed_prefill.cpp 631b87ce)
endif()
