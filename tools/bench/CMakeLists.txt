find_package(benchmark QUIET)
if(NOT benchmark_FOUND AND NOT CMAKE_CROSSCOMPILING)
  lastbit_fetch(folder benchmark)
  find_package(benchmark QUIET PATHS ${folder})
  if(NOT benchmark_FOUND AND EXISTS ${folder}/CMakeLists.txt)
    foreach(part TESTING WERROR INSTALL)
      set(BENCHMARK_ENABLE_${part} OFF CACHE BOOL "")
    endforeach()
    add_subdirectory(${folder} benchmark EXCLUDE_FROM_ALL)
    set_target_properties(benchmark PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
endif()
if(NOT TARGET benchmark::benchmark)
  message(WARNING "lastbit-bench is not built: it needs Google Benchmark. LASTBIT_BENCH=OFF silences this.")
  return()
endif()

add_library(lastbit-bench-parts STATIC
  awkward.cpp limits.cpp measure.cpp memory.cpp problem.cpp result.cpp timer.cpp values.cpp verify.cpp workloads.cpp
  ../generated/awkward.cpp ../generated/workloads.cpp)
target_include_directories(lastbit-bench-parts PUBLIC . .. ../command ${PROJECT_SOURCE_DIR}/core/src)
target_include_directories(lastbit-bench-parts SYSTEM PRIVATE ${LASTBIT_JSON_DIR})
target_link_libraries(lastbit-bench-parts PUBLIC lastbit::lastbit PRIVATE benchmark::benchmark)
set_target_properties(lastbit-bench-parts PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(lastbit_threads STREQUAL openmp)
  target_link_libraries(lastbit-bench-parts PUBLIC OpenMP::OpenMP_CXX)
elseif(lastbit_threads STREQUAL pool)
  target_compile_definitions(lastbit-bench-parts PUBLIC LASTBIT_BENCH_POOL)
  if(BUILD_SHARED_LIBS) # The library hides its own.
    target_sources(lastbit-bench-parts PRIVATE ${PROJECT_SOURCE_DIR}/core/src/threads/pool.cpp)
  endif()
endif()
# The limits are the same in every build type, and their multiply-adds are fused.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
# Nothing here is timed, and their headers are slow to optimise.
set_source_files_properties(options.cpp result.cpp ../generated/awkward.cpp ../generated/workloads.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

add_executable(lastbit-bench main.cpp options.cpp)
target_include_directories(lastbit-bench SYSTEM PRIVATE ${LASTBIT_CLI11_DIR})
target_link_libraries(lastbit-bench PRIVATE lastbit-bench-parts)
if(LASTBIT_CUDA)
  include(cuda.cmake)
endif()
