# The backend for llama.cpp. It is compiled with the headers of one ggml, and finds ggml's functions
# in the program that loads it.
set(ggml ${LASTBIT_LLAMA_SOURCE}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "LASTBIT_LLAMA_SOURCE: expected a checkout of llama.cpp, with ggml/src/ggml-backend-impl.h, got "
                      "${LASTBIT_LLAMA_SOURCE}")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ggml-lastbit MODULE ${sources})
target_include_directories(ggml-lastbit PRIVATE .)
target_include_directories(ggml-lastbit SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_link_libraries(ggml-lastbit PRIVATE lastbit::lastbit)
target_compile_options(ggml-lastbit PRIVATE -fno-fast-math -ffp-contract=off)
set_target_properties(ggml-lastbit PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
