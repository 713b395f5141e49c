# Each folder holds what a release offered. Its files never change; see interface.py.
file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
lastbit_add_tests(${sources})

# The recorded symbols are those of 64-bit ELF.
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(Python3_FOUND AND TARGET lastbit_cli AND NOT CMAKE_CROSSCOMPILING AND CMAKE_SIZEOF_VOID_P EQUAL 8
   AND CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  add_test(NAME release/native COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/native_test.py
           ${PROJECT_BINARY_DIR} $<TARGET_FILE:lastbit> ${CMAKE_C_COMPILER})
endif()
