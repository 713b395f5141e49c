#pragma once

// MUL_MAT and MUL_MAT_ID.

#include "lastbit/quantized_matmul.hpp"
#include "translate.hpp"

namespace lastbit::ggml {

Translation multiply;
Translation multiply_by_experts;

/// Whether a MUL_MAT is one call of `quantized_matmul`.
bool is_one_call(const ggml_tensor& node);
/// That call's arguments.
QuantizedMatmulArgs product_args(const ggml_tensor& node, Plan& plan);

}  // namespace lastbit::ggml
