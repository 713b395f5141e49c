#pragma once

// Tensors in GGUF's formats, as the family `quantized_matmul` takes them.

#include <ggml.h>

#include <optional>

#include "lastbit/quantized_matmul.hpp"

namespace lastbit::ggml {

/// None for a type that only ggml can decode.
std::optional<WeightFormat> format_of(ggml_type type);

/// How a tensor's rows lie in memory while the plan that is being made runs. Only the weight of
/// MUL_MAT and MUL_MAT_ID and the table of GET_ROWS are ever packed, and only if they have a
/// format. Any other use of a tensor finds it as ggml defines it.
WeightLayout layout_of(const ggml_tensor& tensor);

}  // namespace lastbit::ggml
