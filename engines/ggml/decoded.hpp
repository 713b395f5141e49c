#pragma once

// Products with weights in a format that lastbit lacks. ggml's decoder gives their values, by
// single IEEE operations, and the product is then that of float32 weights.

#include <ggml.h>

#include "lastbit/quantized_matmul.hpp"

namespace lastbit::ggml {

/// Refuses a product whose weight ggml cannot decode either, or whose rows are not dense float32.
void require_decodable(const ggml_tensor& node);

/// As `expert_matmul`, with `type` in place of the format.
void decoded_expert_matmul(const ExpertMatmulArgs& args, ggml_type type, const Context& context);

}  // namespace lastbit::ggml
