# lastbit_cases: tensor files, cases, their generation, comparison and diagnosis.
include(miniz.cmake)

# lastbit_embed(TARGET FILE CONSTANT) writes the header FILE.hpp, with the file's text as that constant.
function(lastbit_embed target file constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(GET file FILENAME name)
  file(CONFIGURE OUTPUT embedded/${name}.hpp @ONLY CONTENT "constexpr char @constant@[] = R\"json(@text@)json\";\n")
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS cases/*.cpp diagnosis/*.cpp generator/*.cpp ../ops/*/*.cpp)
if(miniz_target)
  list(FILTER sources EXCLUDE REGEX /npz_absent.cpp$)
else()
  list(FILTER sources EXCLUDE REGEX /npz.cpp$)
endif()
add_library(lastbit_cases STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(lastbit_cases PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tools ${PROJECT_SOURCE_DIR}/core/src)
target_include_directories(lastbit_cases SYSTEM PUBLIC ${LASTBIT_JSON_DIR})
lastbit_embed(lastbit_cases cases/blueprints.jsonc kBlueprintsJson)
find_package(Threads REQUIRED)
target_link_libraries(lastbit_cases PUBLIC lastbit::lastbit PRIVATE ${miniz_target} Threads::Threads)
set_target_properties(lastbit_cases PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# -O1 halves the time to compile, and the kernels do the heavy work. A new dtype must stop the
# build wherever it is not handled.
set(options -fno-fast-math -ffp-contract=off -Werror=switch $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_compile_options(lastbit_cases PRIVATE ${options})
set_source_files_properties(diagnosis/arithmetic.cpp PROPERTIES # A search spends its time here.
  COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O2> SKIP_PRECOMPILE_HEADERS ON)
set(headers cmath filesystem functional map memory sstream string vector)
lastbit_precompile(lastbit_cases ${headers})

if(LASTBIT_TOOLS)
  file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
  add_executable(lastbit_cli ${sources})
  set_target_properties(lastbit_cli PROPERTIES OUTPUT_NAME lastbit)
  target_include_directories(lastbit_cli SYSTEM PRIVATE ${LASTBIT_CLI11_DIR})
  target_link_libraries(lastbit_cli PRIVATE lastbit_cases)
  target_compile_options(lastbit_cli PRIVATE ${options})
  lastbit_precompile(lastbit_cli ${headers})
  set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
  include(cli/math_command.cmake)
endif()

option(LASTBIT_FUZZ "Build the parsers' libFuzzer targets (needs Clang)" OFF)
if(LASTBIT_FUZZ)
  add_subdirectory(../fuzz ../fuzz)
endif()
