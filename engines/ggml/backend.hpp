#pragma once

// What runs graphs. Each context of llama.cpp has its own.

#include <ggml-backend.h>

namespace lastbit::ggml {

ggml_backend_t new_backend();
void set_threads(ggml_backend_t backend, int threads);
void set_abort(ggml_backend_t backend, ggml_abort_callback is_aborted, void* state);

}  // namespace lastbit::ggml
