file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lastbit_add_tests(${sources})

if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING AND CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  add_test(NAME core/new_dtype COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/new_dtype_test.py
           ${CMAKE_CXX_COMPILER} "$<$<BOOL:${LASTBIT_SIMD}>:${LASTBIT_HIGHWAY_DIR}>")
endif()
