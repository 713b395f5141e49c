# The operator library. It gets the engine's functions when it is loaded, so it links to none.
lastbit_find_headers(LASTBIT_ONNXRUNTIME_DIR onnxruntime-cpp onnxruntime_c_api.h MINIMUM 24 OPTIONAL)
if(NOT LASTBIT_ONNXRUNTIME_DIR)
  message(WARNING "lastbit_onnxruntime is not built: it needs onnxruntime_c_api.h, 1.24 or later. Set "
                  "LASTBIT_ONNXRUNTIME_DIR to its folder; LASTBIT_ONNXRUNTIME=OFF silences this.")
  return()
endif()

set(kind MODULE)
if(APPLE)
  set(kind SHARED) # It loads as a bundle does, and every linker can make one.
endif()
add_library(lastbit_onnxruntime ${kind}
  causal_conv.cpp custom_operators.cpp linear_attention.cpp node.cpp provider.cpp without_delta.cpp)
target_include_directories(lastbit_onnxruntime SYSTEM PRIVATE ${LASTBIT_ONNXRUNTIME_DIR})
target_link_libraries(lastbit_onnxruntime PRIVATE lastbit::lastbit)
target_compile_options(lastbit_onnxruntime PRIVATE -fno-fast-math -ffp-contract=off)
if(MINGW) # On Windows the header expects these of MSVC.
  target_compile_definitions(lastbit_onnxruntime PRIVATE _stdcall=__stdcall _Frees_ptr_opt_=)
endif()
set_target_properties(lastbit_onnxruntime PROPERTIES
  PREFIX lib CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
