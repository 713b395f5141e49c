#pragma once

// The convolution's gradients one at a time, for any width and layout.

#include <cstdint>

#include "gpu/ops/causal_conv1d/common.cuh"

namespace lastbit::detail::gpu {

struct ConvBackward {
  Conv conv;
  Tensor dy, d_final_state, dx, d_weight, d_bias, d_residual, d_initial_state;
  /// [B * chunks of a row, W + 1, D], the bias last; null if no parameter's gradient is wanted.
  float* chunk_sums;
  Divisor chunks_per_row;
  Divisor channels;

  constexpr int64_t chunks() const {
    return conv.tokens() == 0 ? 0 : conv.x.shape[0] * chunks_per_row.value();
  }
  LASTBIT_DEVICE float& chunk_sum(int64_t chunk, int64_t tap, int64_t channel) const {
    return chunk_sums[(chunk * (conv.taps() + 1) + tap) * conv.channels() + channel];
  }

  /// The chunk's sum for `Filter::weights[j]`, or with `kTaps` for the bias.
  LASTBIT_DEVICE void keep_sum(int64_t chunk, int j, int64_t channel, float sum) const {
    const int64_t tap = j - kTaps + conv.taps();
    if (chunk_sums != nullptr && tap >= 0) chunk_sum(chunk, tap, channel) = sum;
  }

  /// g, the gradient of z. It is zero outside the sequence.
  LASTBIT_DEVICE float gradient(const ConvSequence& s, int64_t token, int64_t channel) const {
    if (token < s.begin || token >= s.end || conv.ids().is_padding(s, token)) return 0.0F;
    const float z = conv.sum(s, token, channel);
    return conv_gradient(conv.activation, conv.math,
                         conv.activation == Activation::silu ? round_to(conv.x.dtype, z) : z,
                         get(dy, s.row, token, channel));
  }

  /// du without d_final_state, for a token of the sequence or of the state before it.
  LASTBIT_DEVICE float input_gradient(const ConvSequence& s, int64_t token, int64_t channel) const {
    if (conv.ids().is_padding(s, token)) return 0.0F;
    float du = 0.0F;
#pragma unroll 1
    for (int64_t i = 0; i < conv.taps(); ++i) {
      const bool seen = token + i < s.end && conv.ids().same_id(s.row, token, token + i);
      du = fma(seen ? gradient(s, token + i, channel) : 0.0F,
               get(conv.weight, conv.taps() - 1 - i, channel), du);
    }
    return du;
  }
};

/// Those of the filter's taps, then that of the bias.
inline constexpr int kSums = kTaps + 1;

/// g for N outputs, where sum(order, i) is the z of output i.
template <int N, class Sum>
LASTBIT_DEVICE Pack<N> gradients_of(const Conv& conv, DType dtype, const Pack<N>& dy,
                                    const Sum& sum) {
  if (conv.activation == Activation::identity) return dy;
  const Pack<N> z = sums_in<N>(conv.order, sum);
  if (conv.activation == Activation::relu) {
    return make_pack<N>(
        [&](int i) { return conv_gradient(Activation::relu, conv.math, z[i], dy[i]); });
  }
  const Pack<N> stored = rounded(dtype, z);
  const Pack<N> s = sigmoid_of(conv.math, stored);
  return make_pack<N>([&](int i) { return (dy[i] * s[i]) * fma(stored[i], 1.0F - s[i], 1.0F); });
}

/// Each queues the chunk sums, and dx as if there were no d_final_state, for at most `kTaps` taps.
void queue_backward_across_channels(Queue& queue, const ConvBackward& backward);
void queue_backward_along_tokens(Queue& queue, const ConvBackward& backward);

}  // namespace lastbit::detail::gpu
