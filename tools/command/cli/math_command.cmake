# The recorded checksums are compiled in, so that an installed `lastbit math` needs no file.
lastbit_embed(lastbit_cli cli/math_checksums.json kChecksumsJson)

find_package(Threads REQUIRED)
target_link_libraries(lastbit_cli PRIVATE Threads::Threads)
# Its own loops pass over every input too.
set_source_files_properties(cli/math_survey.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

if(LASTBIT_CUDA)
  add_library(lastbit_math_device OBJECT cli/math_device.cu)
  target_compile_options(lastbit_math_device PRIVATE --expt-relaxed-constexpr)
  target_link_libraries(lastbit_math_device PUBLIC lastbit_cases CUDA::cudart_static)
  target_link_libraries(lastbit_cli PRIVATE lastbit_math_device)
  set_source_files_properties(cli/math_survey.cpp PROPERTIES COMPILE_DEFINITIONS LASTBIT_CLI_WITH_CUDA)
endif()
