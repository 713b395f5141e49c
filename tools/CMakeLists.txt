# lastbit_cases: tensor files, cases, their generation, comparison and diagnosis.
lastbit_find_headers(LASTBIT_JSON_DIR nlohmann/json.hpp)
file(GLOB sources CONFIGURE_DEPENDS cases/*.cpp diagnosis/*.cpp generator/*.cpp)
add_library(lastbit_cases STATIC ${sources})
target_include_directories(lastbit_cases PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(lastbit_cases SYSTEM PRIVATE ${LASTBIT_JSON_DIR})
target_link_libraries(lastbit_cases PUBLIC lastbit::lastbit)
set_target_properties(lastbit_cases PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# -O1 halves the time to compile, and the kernels do the heavy work.
set(options -fno-fast-math -ffp-contract=off $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_compile_options(lastbit_cases PRIVATE ${options})

if(LASTBIT_TOOLS)
  lastbit_find_headers(LASTBIT_CLI11_DIR CLI/CLI.hpp)
  file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
  add_executable(lastbit_cli ${sources})
  set_target_properties(lastbit_cli PROPERTIES OUTPUT_NAME lastbit)
  target_include_directories(lastbit_cli SYSTEM PRIVATE ${LASTBIT_CLI11_DIR})
  target_link_libraries(lastbit_cli PRIVATE lastbit_cases)
  target_compile_options(lastbit_cli PRIVATE ${options})
  set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
  include(cli/math_command.cmake)
endif()
