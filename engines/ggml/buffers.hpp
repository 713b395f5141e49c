#pragma once

// The device's memory, in two types of buffer.
//
// The device's own type is plain host memory, and is also what it offers for ggml's CPU backend.
// llama.cpp therefore puts every weight into it, the input embedding too, stores a tied embedding
// once, and copies no input or output. Weights, though, are handed buffers of the second type,
// which only the backend may read, since it packs them.

#include <ggml-backend.h>

#include <optional>

#include "memory.hpp"
#include "stamps.hpp"
#include "weights.hpp"

namespace lastbit::ggml {

struct Buffer {
  Pages pages;
  Layouts layouts{};
  /// Where a cache of keys and values has its stamps.
  std::optional<Stamps> stamps{};
};

ggml_backend_buffer_type_t host_buffer_type();
ggml_backend_buffer_type_t packed_buffer_type();

/// Null unless the tensor lies in a buffer of one of those types.
Buffer* buffer_of(const ggml_tensor& tensor);

}  // namespace lastbit::ggml
