file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/threads/[^/]*$")
if(LASTBIT_EMBEDDED)
  # A linker takes an inline function from the first file that has it, and the compiler's copies
  # differ in size. So the convolution, which must fit 16 KiB, comes first among the operations.
  set(operations ${sources})
  list(FILTER operations INCLUDE REGEX "/src/ops/")
  list(REMOVE_ITEM sources ${operations})
  list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/src/ops/causal_conv1d/reference.cpp ${operations})
  list(REMOVE_DUPLICATES sources)
  add_library(lastbit STATIC ${sources})
else()
  add_library(lastbit ${sources})
endif()
add_library(lastbit::lastbit ALIAS lastbit)
target_include_directories(lastbit PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
lastbit_precompile(lastbit)
# A project in C alone has no C++ compiler to ask this of.
target_compile_features(lastbit PUBLIC $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
set_target_properties(lastbit PROPERTIES
  POSITION_INDEPENDENT_CODE ${hosted} CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)

# These come after a consumer's flags, and so undo any that would change a bit. With link-time
# optimisation a kernel could be inlined into a caller that was built with -ffast-math.
set(options -fno-fast-math -ffp-contract=off -fno-math-errno -fno-lto
            -fno-exceptions -fno-rtti -ffunction-sections -fdata-sections)
get_directory_property(inherited_options COMPILE_OPTIONS)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  # -fno-fast-math warns if it finds contraction on. SHELL: keeps CMake from dropping a repeat.
  list(PREPEND options "SHELL:-ffp-contract=off -fno-fast-math")
  list(APPEND options -fdenormal-fp-math=ieee)
elseif("${CMAKE_CXX_FLAGS};${inherited_options}" MATCHES single-precision-constant)
  list(APPEND options -fno-single-precision-constant)
endif()
# A consumer that chose no build type and no level would get kernels that are many times slower.
if(NOT "${CMAKE_CXX_FLAGS};${inherited_options}" MATCHES "(^|[ ;:])-O")
  list(APPEND options "$<$<CONFIG:>:$<IF:$<BOOL:${hosted}>,-O3,-Os>>")
endif()
if(PROJECT_IS_TOP_LEVEL)
  list(APPEND options -Werror=switch) # A new dtype must stop the build wherever it is not handled.
endif()
if(LASTBIT_EMBEDDED)
  list(APPEND options -fno-threadsafe-statics -fno-unwind-tables -fno-asynchronous-unwind-tables)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND options -fno-tree-loop-distribute-patterns) # A short loop is smaller than memmove.
  endif()
  target_link_options(lastbit INTERFACE LINKER:--gc-sections)
endif()
target_compile_options(lastbit PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")

list(TRANSFORM LASTBIT_SIMD_TARGETS PREPEND Target:: OUTPUT_VARIABLE built_targets)
list(JOIN built_targets "," built_targets)
string(REPLACE "," "$<$<COMPILE_LANGUAGE:CUDA>:\\>," built_targets "${built_targets}") # nvcc splits at a comma.
target_compile_definitions(lastbit PRIVATE
  LASTBIT_BUILT_TARGETS=${built_targets}
  LASTBIT_VERSION="${PROJECT_VERSION}"
  LASTBIT_WITH_HEAP=$<BOOL:${hosted}>
  LASTBIT_WITH_SIMD=$<BOOL:${LASTBIT_SIMD}>
  LASTBIT_WITH_CUDA=$<BOOL:${LASTBIT_CUDA}>
  LASTBIT_WITH_THREADS=$<BOOL:${LASTBIT_THREADS}>)
if(LASTBIT_THREADS)
  target_sources(lastbit PRIVATE src/threads/quota.cpp src/threads/team.cpp)
endif()
if(lastbit_threads STREQUAL openmp)
  target_sources(lastbit PRIVATE src/threads/openmp.cpp)
  set_source_files_properties(src/threads/openmp.cpp PROPERTIES
    COMPILE_FLAGS "${OpenMP_CXX_FLAGS}" INCLUDE_DIRECTORIES "${OpenMP_CXX_INCLUDE_DIRS}" SKIP_PRECOMPILE_HEADERS ON)
  target_link_libraries(lastbit PRIVATE $<BUILD_INTERFACE:$<LINK_ONLY:OpenMP::OpenMP_CXX>>)
elseif(lastbit_threads STREQUAL pool)
  target_sources(lastbit PRIVATE src/threads/pool.cpp)
  # std::thread has no other way to say that it could not start.
  set_source_files_properties(src/threads/pool.cpp PROPERTIES COMPILE_OPTIONS -fexceptions SKIP_PRECOMPILE_HEADERS ON)
  target_link_libraries(lastbit PRIVATE $<BUILD_INTERFACE:Threads::Threads>)
endif()

if(BUILD_SHARED_LIBS AND hosted)
  target_compile_definitions(lastbit PUBLIC LASTBIT_SHARED PRIVATE LASTBIT_BUILDING)
  set_target_properties(lastbit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    target_link_options(lastbit PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
    if(lastbit_threads STREQUAL pool)
      target_link_options(lastbit PRIVATE LINKER:-z,nodelete) # Its threads outlive a dlclose.
    endif()
  endif()
endif()
