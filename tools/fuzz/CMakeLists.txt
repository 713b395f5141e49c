# One libFuzzer program for each parser. `tools/dev fuzz` builds them in the sanitizers' tree.
# The parsers and the validation guide the fuzzer by their coverage.
foreach(library lastbit_cases lastbit_miniz)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endforeach()
# The tests run the same library, so it gets no hook at each comparison, and its SIMD kernels, which
# take its options, get no coverage at all.
set(coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp -fno-sanitize-coverage=stack-depth)
target_compile_options(lastbit PRIVATE "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,lastbit>:${coverage}>")

add_library(lastbit_fuzz_support OBJECT support.cpp)
target_link_libraries(lastbit_fuzz_support PUBLIC lastbit_cases)
foreach(parser safetensors npy npz case)
  add_executable(fuzz-${parser} ${parser}.cpp)
  target_link_libraries(fuzz-${parser} PRIVATE lastbit_fuzz_support)
  target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
endforeach()
