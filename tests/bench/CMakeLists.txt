if(NOT TARGET lastbit-bench)
  return()
endif()

lastbit_add_tests(verify_test.cpp)
target_link_libraries(lastbit-tests PRIVATE lastbit-bench-parts)

add_test(NAME lastbit-bench
  COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:lastbit-bench> -P ${CMAKE_CURRENT_SOURCE_DIR}/smoke.cmake)
add_test(NAME lastbit-bench-awkward
  COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:lastbit-bench> -DOPS=${PROJECT_SOURCE_DIR}/core/src/ops
    -P ${CMAKE_CURRENT_SOURCE_DIR}/awkward.cmake)
set_tests_properties(lastbit-bench PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
