#pragma once

// The convolution's arithmetic on one element, for the host and for CUDA.

#include <cstdint>

#include "generated/declarations.hpp"
#include "math/flavours.hpp"

namespace lastbit::detail {

/// d_weight and d_bias are summed in runs of tokens, then chunks of runs, then over all chunks.
/// Both are counted from the start of a batch row, whatever sequences it holds.
inline constexpr int64_t kConvRunTokens = 16;
inline constexpr int64_t kConvChunkTokens = 256;

/// The bias that stands for none: it leaves every sum as it is.
LASTBIT_HOST_DEVICE float conv_absent_bias(Order order) {
  return order == Order::bias_first ? 0.0F : -0.0F;
}

/// z = conv_end(conv_tap(... conv_tap(conv_begin))), from the oldest tap to the newest.
LASTBIT_HOST_DEVICE float conv_begin(Order order, float bias) {
  return order == Order::bias_first ? flush_subnormal(bias) : 0.0F;
}
LASTBIT_HOST_DEVICE float conv_tap(Order order, float u, float weight, float z) {
  return order == Order::bias_last ? fma(u, weight, z) : fma_ftz(u, weight, z);
}
LASTBIT_HOST_DEVICE float conv_end(Order order, float z, float bias) {
  return order == Order::bias_last ? z + bias : z;
}

LASTBIT_HOST_DEVICE float conv_activate(Activation activation, Order order, Math math, float z) {
  if (activation == Activation::identity) return z;
  if (activation == Activation::relu) return z <= 0 ? 0.0F : z;
  if (order == Order::bias_last) return z * sigmoid(math, z);
  return mul_ftz(z, rcp_ftz(1.0F + ex2_ftz(-z * from_bits(kLog2eBits))));
}

LASTBIT_HOST_DEVICE float conv_add_residual(Order order, float y, float residual) {
  if (order == Order::bias_last) return y + residual;
  return flush_subnormal(y + flush_subnormal(residual));
}

/// The gradient of z. For SiLU the caller has rounded `z` to x's dtype.
LASTBIT_HOST_DEVICE float conv_gradient(Activation activation, Math math, float z, float dy) {
  if (activation == Activation::identity) return dy;
  if (activation == Activation::relu) return z > 0 ? dy : 0.0F;
  const float s = sigmoid(math, z);
  return (dy * s) * fma(z, 1.0F - s, 1.0F);
}

}  // namespace lastbit::detail
