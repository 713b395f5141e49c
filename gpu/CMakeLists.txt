file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/warpgroups\\.cu$")
target_sources(lastbit PRIVATE ${sources})
target_include_directories(lastbit PRIVATE ${PROJECT_SOURCE_DIR})

# These come after a consumer's flags, and so undo any that would change a bit.
set(options --fmad=false --ftz=false --prec-div=true --prec-sqrt=true --expt-relaxed-constexpr
            -Xcompiler=-fno-fast-math,-ffp-contract=off)
target_compile_options(lastbit PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")

# With the static runtime a program starts even where there is no driver.
set_target_properties(lastbit PROPERTIES CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
target_link_libraries(lastbit PRIVATE CUDA::cudart_static)

# `wgmma` exists only in sm_90a, so its file is built for that alone, and runs only on Hopper.
add_library(lastbit_hopper OBJECT ops/matmul/warpgroups.cu)
target_include_directories(lastbit_hopper PRIVATE $<TARGET_PROPERTY:lastbit,INCLUDE_DIRECTORIES>)
target_compile_definitions(lastbit_hopper PRIVATE $<TARGET_PROPERTY:lastbit,COMPILE_DEFINITIONS>)
target_compile_options(lastbit_hopper PRIVATE ${options} -gencode=arch=compute_90a,code=sm_90a)
get_target_property(position_independent lastbit POSITION_INDEPENDENT_CODE)
set_target_properties(lastbit_hopper PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ${position_independent})
target_sources(lastbit PRIVATE $<TARGET_OBJECTS:lastbit_hopper>)
