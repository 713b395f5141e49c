# A project in C alone that uses lastbit. ROUTE is a CMake file that provides lastbit::lastbit, and
# CASES_DIR holds the exported cases; tests/ports/run makes both.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)
enable_testing()

if(NOT TARGET lastbit::lastbit)
  include(${ROUTE})
endif()

if(EXPECTS_ONNXRUNTIME AND NOT EXISTS "${lastbit_ONNXRUNTIME_LIBRARY}")
  message(FATAL_ERROR "expected find_package to name the installed operator library")
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

add_executable(replay replay.c operations.c)
target_include_directories(replay PRIVATE ${CASES_DIR})
add_executable(self_test self_test.c)
foreach(program replay self_test)
  target_link_libraries(${program} PRIVATE lastbit::lastbit)
  add_test(NAME ${program} COMMAND ${program})
endforeach()
