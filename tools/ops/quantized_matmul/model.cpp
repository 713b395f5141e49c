#include <stdexcept>

#include "diagnosis/model.hpp"

namespace lastbit::cases {

Model quantized_matmul_model(const Subject& /*subject*/) { throw std::logic_error("no model yet"); }
Model expert_matmul_model(const Subject& subject) { return quantized_matmul_model(subject); }
Model pack_weights_model(const Subject& subject) { return quantized_matmul_model(subject); }
Model dequantize_model(const Subject& subject) { return quantized_matmul_model(subject); }

}  // namespace lastbit::cases
