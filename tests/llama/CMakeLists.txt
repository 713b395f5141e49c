file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp)
if(TARGET llama) # In the build of tools/llama.
  add_executable(llama-digests ${sources})
  target_link_libraries(llama-digests PRIVATE llama load-backends)
  target_compile_features(llama-digests PRIVATE cxx_std_20)
elseif(LASTBIT_LLAMA_SOURCE) # In lastbit's own, only so that clang-tidy finds the flags.
  file(GLOB additions CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/llama/*.cpp)
  add_library(llama-digests OBJECT EXCLUDE_FROM_ALL ${sources} ${additions})
  foreach(folder include common ggml/include)
    target_include_directories(llama-digests SYSTEM PRIVATE ${LASTBIT_LLAMA_SOURCE}/${folder})
  endforeach()
endif()
