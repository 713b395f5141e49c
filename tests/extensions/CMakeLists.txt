# These call the library's inside, which a shared build hides.
if(LASTBIT_SIMD AND NOT BUILD_SHARED_LIBS)
  lastbit_add_tests(extensions_test.cpp)
  set_source_files_properties(extensions_test.cpp TARGET_DIRECTORY lastbit-tests PROPERTIES
    COMPILE_DEFINITIONS "$<TARGET_PROPERTY:lastbit,COMPILE_DEFINITIONS>" SKIP_PRECOMPILE_HEADERS ON)
  if(CMAKE_OBJDUMP)
    foreach(target IN LISTS LASTBIT_SIMD_TARGETS)
      add_test(NAME extensions/instructions-${target} COMMAND ${CMAKE_COMMAND} -DOBJDUMP=${CMAKE_OBJDUMP} -DTARGET=${target}
        "-DOBJECT=$<FILTER:$<TARGET_OBJECTS:lastbit_${target}>,INCLUDE,quantized_matmul/blocks>" -P ${CMAKE_CURRENT_SOURCE_DIR}/instructions.cmake)
    endforeach()
  endif()
endif()
