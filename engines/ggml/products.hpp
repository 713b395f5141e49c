#pragma once

// MUL_MAT and MUL_MAT_ID.

#include "translate.hpp"

namespace lastbit::ggml {

Translation multiply;
Translation multiply_by_experts;

/// Whether `multiply_and_add` can compute a MUL_MAT.
bool takes_bias(const ggml_tensor& node);
/// The MUL_MAT, and then `bias` added to each row.
void multiply_and_add(const ggml_tensor& node, const Tensor& bias, Plan& plan);

}  // namespace lastbit::ggml
