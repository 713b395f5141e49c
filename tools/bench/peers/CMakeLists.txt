# The native half of the comparison with the peers, built only when asked for by name.
nanobind_add_module(lastbit-peers NB_SUPPRESS_WARNINGS module.cpp)
target_link_libraries(lastbit-peers PRIVATE lastbit-bench-parts)
add_dependencies(lastbit-peers lastbit-bench lastbit_python)
set_target_properties(lastbit-peers PROPERTIES EXCLUDE_FROM_ALL ON
  OUTPUT_NAME lastbit_peers LIBRARY_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/python>)

find_package(ggml CONFIG QUIET)
if(ggml_FOUND)
  target_sources(lastbit-peers PRIVATE ggml_graph.cpp)
  target_link_libraries(lastbit-peers PRIVATE ggml::ggml)
  target_compile_definitions(lastbit-peers PRIVATE LASTBIT_BENCH_WITH_GGML)
endif()
