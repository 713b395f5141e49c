file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(lastbit ${sources})
add_library(lastbit::lastbit ALIAS lastbit)
target_compile_features(lastbit PUBLIC cxx_std_20)
target_include_directories(lastbit PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE src)
set_target_properties(lastbit PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# These come after a consumer's flags, and so undo any that would change a bit.
target_compile_options(lastbit PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math;-ffp-contract=off;-fno-math-errno;-fno-exceptions;-fno-rtti>")

if(LASTBIT_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
target_compile_definitions(lastbit PRIVATE
  LASTBIT_VERSION="${PROJECT_VERSION}"
  LASTBIT_WITH_HEAP=1
  LASTBIT_WITH_SIMD=$<BOOL:${LASTBIT_SIMD}>
  LASTBIT_WITH_CUDA=$<BOOL:${LASTBIT_CUDA}>
  LASTBIT_WITH_OPENMP=$<AND:$<BOOL:${LASTBIT_OPENMP}>,$<BOOL:${OpenMP_CXX_FOUND}>>)
if(LASTBIT_OPENMP AND OpenMP_CXX_FOUND)
  target_sources(lastbit PRIVATE ${PROJECT_SOURCE_DIR}/simd/openmp.cpp)
  target_link_libraries(lastbit PRIVATE OpenMP::OpenMP_CXX)
endif()
