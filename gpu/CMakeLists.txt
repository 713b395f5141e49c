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

# `wgmma` exists only in sm_90a, so its files are built for that alone, and run only on Hopper.
# An enclosing project may name other architectures among its flags, as find_package(Torch) does.
# They are removed in this folder only, so the rest of the library is still built for them.
function(_lastbit_remove_architectures variable)
  set(option "--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)")
  string(REGEX REPLACE "(^|[ ;:])${option}[ =;]+[^ ;>]+" "\\1" flags "${${variable}}")
  set(${variable} "${flags}" PARENT_SCOPE)
endfunction()
foreach(configuration "" ${CMAKE_BUILD_TYPE} ${CMAKE_CONFIGURATION_TYPES})
  string(TOUPPER "CMAKE_CUDA_FLAGS_${configuration}" variable)
  string(REGEX REPLACE "_$" "" variable ${variable})
  _lastbit_remove_architectures(${variable})
endforeach()
get_directory_property(inherited COMPILE_OPTIONS)
_lastbit_remove_architectures(inherited)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${inherited}")
add_library(lastbit_hopper OBJECT ops/attention/warpgroups.cu ops/matmul/warpgroups.cu)
target_include_directories(lastbit_hopper PRIVATE $<TARGET_PROPERTY:lastbit,INCLUDE_DIRECTORIES>)
target_compile_definitions(lastbit_hopper PRIVATE $<TARGET_PROPERTY:lastbit,COMPILE_DEFINITIONS>)
target_compile_options(lastbit_hopper PRIVATE ${options} -gencode=arch=compute_90a,code=sm_90a)
get_target_property(position_independent lastbit POSITION_INDEPENDENT_CODE)
set_target_properties(lastbit_hopper PROPERTIES
  CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ${position_independent})
target_sources(lastbit PRIVATE $<TARGET_OBJECTS:lastbit_hopper>)
