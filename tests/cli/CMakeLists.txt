if(NOT TARGET lastbit_cli)
  return()
endif()

string(REPLACE ";" "|" command "${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:lastbit_cli>")
foreach(script recorded digests)
  add_test(NAME cli-${script} COMMAND ${CMAKE_COMMAND} -DLASTBIT=${command}
           -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${script} -P ${CMAKE_CURRENT_SOURCE_DIR}/${script}.cmake)
  set_tests_properties(cli-${script} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
