lastbit_add_tests(models_test.cpp LINK lastbit_cases)

if(NOT TARGET lastbit_cli)
  return()
endif()

string(REPLACE ";" "|" command "${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:lastbit_cli>")
foreach(script recorded digests math)
  add_test(NAME cli-${script} COMMAND ${CMAKE_COMMAND} -DLASTBIT=${command}
           -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${script} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script}.cmake)
  set_tests_properties(cli-${script} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()

# The rest needs NumPy, ml_dtypes, safetensors and pytest, and is skipped without them.
if(NOT CMAKE_CROSSCOMPILING)
  file(GLOB files CONFIGURE_DEPENDS test_*.py)
  foreach(file IN LISTS files)
    string(REGEX REPLACE ".*/test_(.*)\\.py$" "cli-python/\\1" name ${file})
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${file})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77
      ENVIRONMENT "LASTBIT=$<TARGET_FILE:lastbit_cli>;OMP_WAIT_POLICY=passive")
  endforeach()
endif()
