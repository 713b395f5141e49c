target_sources(lastbit-bench PRIVATE cuda_rows.cpp cuda_timer.cpp cuda_peak.cu)
target_compile_definitions(lastbit-bench PRIVATE LASTBIT_BENCH_WITH_CUDA)
target_link_libraries(lastbit-bench PRIVATE CUDA::cudart_static)
