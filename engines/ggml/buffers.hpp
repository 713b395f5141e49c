#pragma once

// The device's memory, in two types of buffer. Only the backend reads the device's own type, so it
// can pack the weights there. The host type is for what llama.cpp keeps on the CPU: the inputs and
// the input embedding. The backend computes on that too, as on a mapped file.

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

ggml_backend_buffer_type_t device_buffer_type();
ggml_backend_buffer_type_t host_buffer_type();

/// Null unless the tensor lies in a buffer of one of those types.
Buffer* buffer_of(const ggml_tensor& tensor);

}  // namespace lastbit::ggml
