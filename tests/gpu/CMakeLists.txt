lastbit_add_tests(availability_test.cpp)
if(NOT LASTBIT_CUDA)
  return()
endif()

lastbit_add_tests(device.cpp failures_test.cpp graph_test.cpp huge_test.cpp sweep_test.cpp tiles_test.cpp)
target_sources(lastbit-tests PRIVATE ../ops/scan_calls.cpp) # Even if LASTBIT_TEST_FILES leaves it out.
target_link_libraries(lastbit-tests PRIVATE CUDA::cudart_static)

add_test(NAME cuda-device COMMAND lastbit-tests "--test-case=cuda: a device*")
set_tests_properties(cuda-device PROPERTIES SKIP_REGULAR_EXPRESSION "tests are skipped")
if(LASTBIT_TOOLS)
  add_test(NAME cuda-cases COMMAND lastbit_cli check --backend cuda ${PROJECT_SOURCE_DIR}/tests/data/cases)
  add_test(NAME cuda-math COMMAND lastbit_cli math --backend cuda --sample 4)
  set_tests_properties(cuda-cases cuda-math PROPERTIES SKIP_REGULAR_EXPRESSION "cuda is not available")
endif()
