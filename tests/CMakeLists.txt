# Every .cpp file in a folder here goes into `lastbit-tests`. A folder with a CMakeLists.txt of its
# own decides for itself, and may call lastbit_add_tests(FILE...) and add_test.
set(LASTBIT_TEST_FILES "" CACHE STRING "Build only the test files whose path matches this regex")

lastbit_find_headers(LASTBIT_DOCTEST_DIR doctest/doctest.h)
lastbit_find_headers(LASTBIT_EIGEN_DIR Eigen/Core)
find_package(Threads REQUIRED)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(lastbit-test-support STATIC ${support})
target_link_libraries(lastbit-test-support PUBLIC lastbit::lastbit Threads::Threads)
target_include_directories(lastbit-test-support PUBLIC . ${PROJECT_SOURCE_DIR}/core/src)
target_include_directories(lastbit-test-support SYSTEM PUBLIC ${LASTBIT_DOCTEST_DIR} ${LASTBIT_EIGEN_DIR})
target_compile_definitions(lastbit-test-support PUBLIC
  DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS EIGEN_DONT_VECTORIZE EIGEN_DONT_PARALLELIZE)
# Compiling the tests costs more than running them, so they are optimised only lightly.
target_compile_options(lastbit-test-support PUBLIC
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;$<$<NOT:$<CONFIG:Debug>>:-O1>>")
set_source_files_properties(support/paths.cpp PROPERTIES
  COMPILE_DEFINITIONS LASTBIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(lastbit-tests main.cpp)
target_link_libraries(lastbit-tests PRIVATE lastbit-test-support)
add_test(NAME lastbit-tests COMMAND lastbit-tests)
set_tests_properties(lastbit-tests PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

function(lastbit_add_tests)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/tests OUTPUT_VARIABLE name)
    if(LASTBIT_TEST_FILES STREQUAL "" OR name MATCHES "${LASTBIT_TEST_FILES}")
      target_sources(lastbit-tests PRIVATE ${source})
    endif()
  endforeach()
endfunction()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM entries support data)
foreach(entry IN LISTS entries)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${entry}/CMakeLists.txt)
    add_subdirectory(${entry})
  else()
    file(GLOB sources CONFIGURE_DEPENDS ${entry}/*.cpp)
    lastbit_add_tests(${sources})
  endif()
endforeach()
