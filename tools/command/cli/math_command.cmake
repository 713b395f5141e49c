# The recorded checksums are compiled in, so that an installed `lastbit math` needs no file.
set(checksums_file ${CMAKE_CURRENT_LIST_DIR}/math_checksums.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${checksums_file})
file(READ ${checksums_file} checksums)
string(REGEX REPLACE "\"([0-9a-fA-F]+)\"" "0x\\1" checksums "${checksums}")
string(REGEX REPLACE "(\"[a-z0-9_]+\"): *\\[([^]]*)\\]" "{\\1, {\\2}}" checksums "${checksums}")
file(CONFIGURE OUTPUT generated/math_checksums.inc CONTENT "${checksums}\n" @ONLY)

find_package(Threads REQUIRED)
target_link_libraries(lastbit_cli PRIVATE Threads::Threads)
target_include_directories(lastbit_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# Its own loops pass over every input too.
set_source_files_properties(cli/math_survey.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

if(LASTBIT_CUDA)
  add_library(lastbit_math_device OBJECT cli/math_device.cu)
  target_compile_options(lastbit_math_device PRIVATE --expt-relaxed-constexpr)
  target_link_libraries(lastbit_math_device PUBLIC lastbit_cases CUDA::cudart_static)
  target_link_libraries(lastbit_cli PRIVATE lastbit_math_device)
  set_source_files_properties(cli/math_survey.cpp PROPERTIES COMPILE_DEFINITIONS LASTBIT_CLI_WITH_CUDA)
endif()
