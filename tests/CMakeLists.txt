# Every .cpp file in a folder here goes into `lastbit-tests`. A folder with a CMakeLists.txt of its
# own decides for itself, and may call lastbit_add_tests(FILE... [LINK LIBRARY...]).
set(LASTBIT_TEST_FILES "" CACHE STRING "Build only the test files whose path matches this regex")

lastbit_find_headers(LASTBIT_DOCTEST_DIR doctest doctest/doctest.h MINIMUM 2.4)
lastbit_find_headers(LASTBIT_EIGEN_DIR eigen Eigen/Core)
find_package(Threads REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(lastbit-test-support STATIC ${support})
target_link_libraries(lastbit-test-support PUBLIC lastbit::lastbit Threads::Threads)
target_include_directories(lastbit-test-support PUBLIC . ${PROJECT_SOURCE_DIR}/core/src ${PROJECT_SOURCE_DIR}/tools/command)
target_include_directories(lastbit-test-support SYSTEM PUBLIC ${LASTBIT_DOCTEST_DIR} ${LASTBIT_EIGEN_DIR})
target_compile_definitions(lastbit-test-support PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS EIGEN_DONT_VECTORIZE EIGEN_DONT_PARALLELIZE)
# With Clang 22, doctest would name cases by their line, and one macro may define several.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_compile_definitions(lastbit-test-support PUBLIC DOCTEST_COUNTER=__COUNTER__)
endif()
# Compiling the tests costs more than running them, so they are optimised only lightly.
target_compile_options(lastbit-test-support PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;$<$<NOT:$<CONFIG:Debug>>:-O1>>")
set_source_files_properties(support/paths.cpp PROPERTIES
  COMPILE_DEFINITIONS LASTBIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(lastbit-tests main.cpp targets_test.cpp)
target_link_libraries(lastbit-tests PRIVATE lastbit-test-support)
lastbit_precompile(lastbit-tests cmath functional memory string vector doctest/doctest.h)

# CTest sees each NAME_test.cpp as one test, and the cases of all other files as one more.
function(_lastbit_add_cases name filter)
  add_test(NAME ${name} COMMAND lastbit-tests ${filter})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT OMP_WAIT_POLICY=passive SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "test cases: +0 ")
endfunction()
_lastbit_add_cases(other-files --source-file-exclude=*_test.cpp)

add_test(NAME empty-case-fails COMMAND lastbit-tests --no-skip "--test-case=harness: a case without*")
add_test(NAME bad-sweep-scale-fails COMMAND lastbit-tests "--test-case=*: sweep")
set_tests_properties(empty-case-fails PROPERTIES WILL_FAIL ON)
set_tests_properties(bad-sweep-scale-fails PROPERTIES ENVIRONMENT LASTBIT_SWEEP_SCALE=full
  PASS_REGULAR_EXPRESSION "LASTBIT_SWEEP_SCALE: expected" SKIP_REGULAR_EXPRESSION "test cases: +0 ")

find_package(Python3 3.11 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME generated-files COMMAND ${Python3_EXECUTABLE} -B -m tools.describe --check
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()

# A target that this processor lacks shows as a skipped test.
set(built_names "")
if(LASTBIT_SIMD)
  list(JOIN LASTBIT_SIMD_TARGETS " " built_names)
  foreach(target IN LISTS LASTBIT_SIMD_TARGETS)
    _lastbit_add_cases(target-${target} "--test-case=targets: ${target} *")
  endforeach()
endif()
set_source_files_properties(targets_test.cpp PROPERTIES COMPILE_DEFINITIONS "LASTBIT_TARGET_NAMES=\"${built_names}\"")
_lastbit_add_cases(targets-found "--test-case=targets: those *")

function(lastbit_add_tests)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" LINK)
  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/tests OUTPUT_VARIABLE name)
    if(NOT LASTBIT_TEST_FILES STREQUAL "" AND NOT name MATCHES "${LASTBIT_TEST_FILES}")
      continue()
    endif()
    target_sources(lastbit-tests PRIVATE ${source})
    target_link_libraries(lastbit-tests PRIVATE ${arg_LINK})
    if(name MATCHES "^(.*)_test\\.cpp$")
      _lastbit_add_cases(${CMAKE_MATCH_1} --source-file=*/${name})
    endif()
  endforeach()
endfunction()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM entries support data)
foreach(entry IN LISTS entries)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${entry}/CMakeLists.txt)
    add_subdirectory(${entry})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${entry}/*.cpp)
    lastbit_add_tests(${sources})
  endif()
endforeach()
