#pragma once

// The convolution's gradients one at a time, for any width and layout.

#include <cstdint>

#include "gpu/ops/causal_conv1d.cuh"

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

  /// g, the gradient of z. It is zero outside the sequence.
  LASTBIT_DEVICE float gradient(const ConvSequence& s, int64_t token, int64_t channel) const {
    if (token < s.begin || token >= s.end || conv.is_padding(s, token)) return 0.0F;
    const float z = conv.sum(s, token, channel);
    return conv_gradient(conv.activation, conv.math,
                         conv.activation == Activation::silu ? round_to(conv.x.dtype, z) : z,
                         get(dy, s.row, token, channel));
  }

  /// Adds what the final state, which holds the last S inputs, contributes to `du`.
  LASTBIT_DEVICE float with_final_state(float du, const ConvSequence& s, int64_t token,
                                        int64_t channel) const {
    const int64_t position = token - s.end + d_final_state.shape[2];
    if (!d_final_state.present() || position < 0) return du;
    return du + get(d_final_state, s.slot, channel, position);
  }

  /// du, for a token of the sequence or of the state before it.
  LASTBIT_DEVICE float input_gradient(const ConvSequence& s, int64_t token, int64_t channel) const {
    if (conv.is_padding(s, token)) return 0.0F;
    float du = 0.0F;
#pragma unroll 1
    for (int64_t i = 0; i < conv.taps(); ++i) {
      const bool seen = token + i < s.end && conv.same_id(s.row, token, token + i);
      du = fma(seen ? gradient(s, token + i, channel) : 0.0F,
               get(conv.weight, conv.taps() - 1 - i, channel), du);
    }
    return with_final_state(du, s, token, channel);
  }
};

/// In causal_conv1d_backward_runs.cu: dx and the chunk sums, for at most `kTaps` taps.
void queue_backward_runs(Queue& queue, const ConvBackward& backward);

}  // namespace lastbit::detail::gpu
