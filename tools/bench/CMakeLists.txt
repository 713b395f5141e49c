find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(WARNING "lastbit-bench is not built: it needs Google Benchmark. LASTBIT_BENCH=OFF silences this.")
  return()
endif()
lastbit_find_headers(LASTBIT_CLI11_DIR CLI/CLI.hpp)
lastbit_find_headers(LASTBIT_JSON_DIR nlohmann/json.hpp)

add_library(lastbit-bench-parts STATIC
  limits.cpp measure.cpp memory.cpp problem.cpp result.cpp timer.cpp values.cpp verify.cpp workloads.cpp)
target_include_directories(lastbit-bench-parts PUBLIC .)
target_include_directories(lastbit-bench-parts SYSTEM PRIVATE ${LASTBIT_JSON_DIR})
target_link_libraries(lastbit-bench-parts PUBLIC lastbit::lastbit PRIVATE benchmark::benchmark)
set_target_properties(lastbit-bench-parts PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(LASTBIT_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(lastbit-bench-parts PUBLIC OpenMP::OpenMP_CXX)
  endif()
endif()
# The limits are the same in every build type, and their multiply-adds are fused.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
# Nothing here is timed, and their headers are slow to optimise.
set_source_files_properties(options.cpp result.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(lastbit-bench main.cpp options.cpp)
target_include_directories(lastbit-bench SYSTEM PRIVATE ${LASTBIT_CLI11_DIR})
target_link_libraries(lastbit-bench PRIVATE lastbit-bench-parts)
if(LASTBIT_CUDA)
  include(cuda.cmake OPTIONAL) # PENDING: drop OPTIONAL once it exists.
endif()
