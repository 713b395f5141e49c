# Other processors and the consumers have builds of their own: see `run` in this folder.
lastbit_add_tests(c_api_test.cpp guard_pages_test.cpp)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples examples)

add_test(NAME ports/dependencies COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  -DWORK=${CMAKE_CURRENT_BINARY_DIR}/dependencies -DGENERATOR=${CMAKE_GENERATOR}
  -DMAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -P ${CMAKE_CURRENT_SOURCE_DIR}/dependencies.cmake)

# The check of the embedded library's symbols has to object to a hosted one.
if(hosted AND NOT BUILD_SHARED_LIBS AND NOT CMAKE_CROSSCOMPILING AND CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  add_test(NAME symbol-check-can-fail
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols.py embedded $<TARGET_FILE:lastbit>)
  set_tests_properties(symbol-check-can-fail PROPERTIES PASS_REGULAR_EXPRESSION "\\.a needs malloc")
endif()
