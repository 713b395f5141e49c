if(NOT LASTBIT_SIMD)
  return()
endif()

set(highway_avx2 HWY_AVX2)
set(highway_avx512 HWY_AVX3)
set(highway_neon HWY_NEON_WITHOUT_AES)
set(highway_sve HWY_SVE)
set(highway_rvv HWY_RVV)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/processor\\.cpp$")
get_target_property(position_independent lastbit POSITION_INDEPENDENT_CODE)

set(unrolled_options "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Its early scheduling moves every load to the top of a tile's loop, which spills the tile on Arm.
  set(unrolled_options -fno-schedule-insns)
elseif(CMAKE_CXX_FLAGS MATCHES sanitize=address)
  # With a branch at every access, Clang takes many minutes over these long loops.
  set(unrolled_options -fno-sanitize=undefined -fno-sanitize-address-use-after-scope
                       -fsanitize-address-outline-instrumentation)
endif()
set_source_files_properties(ops/quantized_matmul/blocks.cpp ops/quantized_matmul/floats.cpp PROPERTIES
  COMPILE_OPTIONS "${unrolled_options}" SKIP_PRECOMPILE_HEADERS ON)

# Highway is used as headers alone, with one static target for each copy of the sources.
foreach(target IN LISTS LASTBIT_SIMD_TARGETS)
  set(objects lastbit_${target})
  add_library(${objects} OBJECT ${sources})
  target_include_directories(${objects} PRIVATE
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/src ${PROJECT_SOURCE_DIR}/core/include)
  target_include_directories(${objects} SYSTEM PRIVATE ${LASTBIT_HIGHWAY_DIR})
  target_compile_options(${objects} PRIVATE $<FILTER:$<TARGET_PROPERTY:lastbit,COMPILE_OPTIONS>,EXCLUDE,openmp>)
  target_compile_definitions(${objects} PRIVATE
    $<TARGET_PROPERTY:lastbit,COMPILE_DEFINITIONS>
    LASTBIT_TARGET=${target} HWY_BASELINE_TARGETS=${highway_${target}} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES
    HWY_IS_DEBUG_BUILD=0)
  set_target_properties(${objects} PROPERTIES
    POSITION_INDEPENDENT_CODE ${position_independent} CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
  if(NOT target MATCHES "sve|rvv") # GCC crashes on sizeless vectors in a precompiled header.
    lastbit_precompile(${objects} hwy/highway.h)
  endif()
  # GCC's intrinsics raise these. Highway silences them, but a precompiled header forgets that.
  target_compile_options(${objects} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  if(LASTBIT_IS_X86_64)
    # Otherwise the link order decides whether a short loop crosses a cache line, which can cost a third.
    target_compile_options(${objects} PRIVATE "$<$<CONFIG:Release>:-falign-functions=64;-falign-loops=32>")
  endif()
  if(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC spills vectors with aligned moves, to a stack that it cannot align on Windows (its bug 54412).
    target_compile_options(${objects} PRIVATE -Wa,-muse-unaligned-vector-move)
  endif()
  target_sources(lastbit PRIVATE $<TARGET_OBJECTS:${objects}>)
endforeach()

target_sources(lastbit PRIVATE processor.cpp)
