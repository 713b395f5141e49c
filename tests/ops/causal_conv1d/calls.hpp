#pragma once

// Random calls of the convolution's operations.

#include <cstdint>
#include <vector>

#include "support/sweep.hpp"

namespace lastbit::test {

inline constexpr Activation kActivations[] = {Activation::identity, Activation::relu,
                                              Activation::silu};
inline constexpr Order kOrders[] = {Order::bias_last, Order::bias_first};

struct ConvShape {
  int64_t batch = 1;
  int64_t tokens = 1;
  int64_t channels = 1;
  int64_t taps = 4;
  DType dtype = DType::f32;
  bool time_major = false;  // x lies as [B, D, T].
};

ConvShape random_conv_shape(Source& source);
/// [B, T, D], in the shape's layout.
Tensor conv_tokens(Source& source, const ConvShape& shape);
/// x, weight and the options, and at random a bias and a residual.
CausalConv1dArgs conv_inputs(Source& source, const ConvShape& shape);
/// cu_seqlens of `parts` sequences, of which some are empty and some shorter than a state.
std::vector<int64_t> conv_offsets(Random& random, int64_t tokens, int64_t parts);

/// The same inputs and options, and no outputs.
CausalConv1dUpdateArgs update_of(const CausalConv1dArgs& forward, const Tensor& state);
CausalConv1dBackwardArgs backward_of(const CausalConv1dArgs& forward, const Tensor& dy);

/// Runs a copy of the call with all its outputs.
template <class Args>
Sample outputs_of(const Args& args, const Setting& setting) {
  return result_of(described(call_of(args)), setting);
}

}  // namespace lastbit::test
