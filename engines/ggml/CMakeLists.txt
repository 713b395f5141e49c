# The backend for llama.cpp. It is compiled with the headers of one ggml, and finds ggml's functions
# in the program that loads it.
set(ggml ${LASTBIT_LLAMA_SOURCE}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "LASTBIT_LLAMA_SOURCE: expected a checkout of llama.cpp, with ggml/src/ggml-backend-impl.h, got "
                      "${LASTBIT_LLAMA_SOURCE}")
endif()

# What version.cpp expects of the running ggml: its version, and the names of its enumerators.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt ${ggml}/include/ggml.h)
file(STRINGS ${ggml}/CMakeLists.txt version REGEX "^set.GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
file(READ ${ggml}/include/ggml.h header)
string(REGEX REPLACE "//[^\n]*" "" header "${header}")
foreach(kind op unary_op glu_op type)
  string(TOUPPER GGML_${kind}_ prefix)
  string(REGEX MATCH "enum ggml_${kind} {[^}]*" names "${header}")
  string(REGEX MATCHALL "${prefix}[A-Z0-9_]+" names "${names}")
  list(REMOVE_ITEM names ${prefix}COUNT)
  list(TRANSFORM names REPLACE "${prefix}(.*)" "{\\0, \"\\1\"}")
  list(JOIN names ", " ${kind}_names)
endforeach()
configure_file(built_for.hpp.in built_for.hpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ggml-lastbit MODULE ${sources})
target_include_directories(ggml-lastbit PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(ggml-lastbit SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_link_libraries(ggml-lastbit PRIVATE lastbit::lastbit)
target_compile_options(ggml-lastbit PRIVATE -fno-fast-math -ffp-contract=off)
set_target_properties(ggml-lastbit PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
