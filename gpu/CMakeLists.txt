file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
target_sources(lastbit PRIVATE ${sources})
target_include_directories(lastbit PRIVATE ${PROJECT_SOURCE_DIR})

# These come after a consumer's flags, and so undo any that would change a bit.
set(options --fmad=false --ftz=false --prec-div=true --prec-sqrt=true --expt-relaxed-constexpr
            -Xcompiler=-fno-fast-math,-ffp-contract=off)
target_compile_options(lastbit PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${options}>")

# With the static runtime a program starts even where there is no driver.
set_target_properties(lastbit PROPERTIES CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
target_link_libraries(lastbit PRIVATE CUDA::cudart_static)
