#pragma once

#include <ggml-backend.h>

namespace lastbit::ggml {

/// The one device, which `--device lastbit` names.
ggml_backend_dev_t device();

/// Whether the backend can compute on tensors in such buffers.
bool can_read(ggml_backend_buffer_type_t type);

}  // namespace lastbit::ggml
