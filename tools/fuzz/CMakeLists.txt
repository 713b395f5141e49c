# One libFuzzer program for each parser. tools/fuzz/run configures, builds and runs them.
# The parsers and the validation guide the fuzzer by their coverage.
foreach(library lastbit lastbit_cases lastbit_miniz)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endforeach()

# Most of the build would go into reading the same headers again.
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  target_precompile_headers(lastbit_cases PRIVATE <algorithm> <set> ../command/cases/formats.hpp ../command/diagnosis/report.hpp)
endif()

add_library(lastbit_fuzz_support OBJECT support.cpp)
target_link_libraries(lastbit_fuzz_support PUBLIC lastbit_cases)
foreach(parser safetensors npy npz case)
  add_executable(fuzz-${parser} ${parser}.cpp)
  target_link_libraries(fuzz-${parser} PRIVATE lastbit_fuzz_support)
  target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
endforeach()
