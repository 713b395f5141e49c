#pragma once

#include <cstdint>
#include <optional>

#include "lastbit/operation.hpp"

namespace lastbit {

enum class Activation : uint8_t { identity, relu, silu };

enum class Order : uint8_t {
  bias_last,   // The bits of the Triton kernels.
  bias_first,  // The bits of the causal-conv1d CUDA package; needs cuda_fast.
};

/// Depthwise causal convolution. For [B, D, T] and [D, W] layouts pass transposed views.
struct CausalConv1dArgs {
  Tensor x{};              // [B, T, D]
  Tensor weight{};         // [W, D]
  Tensor bias{};           // Optional: [D].
  Tensor residual{};       // Optional: as x.
  Tensor initial_state{};  // Optional: [N, D, S], newest last, S >= W - 1.
  Tensor cu_seqlens{};     // Optional: [N + 1], from 0 to T, with B = 1. Without it N = B.
  Tensor seq_idx{};        // Optional: [B, T]. Excludes cu_seqlens.
  Tensor y{};              // As x.
  Tensor final_state{};    // Optional: [N, D, S] in x's dtype. May be initial_state.
  Activation activation = Activation::identity;
  Order order = Order::bias_last;
  Math math = Math::automatic;  // cuda_fast.
  /// S. If unset it is the initial state's, else the final state's, else W.
  std::optional<int64_t> state_len{};
};
LASTBIT_DECLARE_OPERATION(causal_conv1d, CausalConv1dArgs);

/// The convolution's final states, without convolving.
struct CausalConv1dStatesArgs {
  Tensor x{};              // [B, T, D]
  Tensor initial_state{};  // Optional: [N, D, S].
  Tensor cu_seqlens{};     // Optional: [N + 1].
  Tensor final_state{};    // [N, D, S] in x's dtype. May be initial_state.
  /// S. If unset it is the initial state's, else the final state's.
  std::optional<int64_t> state_len{};
};
LASTBIT_DECLARE_OPERATION(causal_conv1d_states, CausalConv1dStatesArgs);

/// Decoding: convolves new tokens and advances `state` in place.
struct CausalConv1dUpdateArgs {
  Tensor x{};              // [B, T, D]
  Tensor weight{};         // [W, D]
  Tensor bias{};           // Optional: [D].
  Tensor residual{};       // Optional: as x.
  Tensor state{};          // [N, D, S], S >= W - 1. Without state_indices N = B.
  Tensor state_indices{};  // Optional: [B] distinct slots; a negative one is padding (y = 0).
  Tensor cache_seqlens{};  // Optional: [B], not negative. Makes the state a ring.
  Tensor y{};              // As x.
  Activation activation = Activation::identity;
  Order order = Order::bias_last;
  Math math = Math::automatic;  // cuda_fast.
};
LASTBIT_DECLARE_OPERATION(causal_conv1d_update, CausalConv1dUpdateArgs);

/// The gradients of `causal_conv1d`. Each has its input's shape and dtype.
struct CausalConv1dBackwardArgs {
  Tensor x{};
  Tensor weight{};
  Tensor bias{};
  Tensor residual{};  // Optional, and never read: with it, d_residual is described.
  Tensor initial_state{};
  Tensor cu_seqlens{};
  Tensor seq_idx{};
  Tensor dy{};             // As x.
  Tensor d_final_state{};  // Optional: [N, D, S].
  Tensor dx{};
  Tensor d_weight{};         // Optional.
  Tensor d_bias{};           // Optional; needs bias.
  Tensor d_residual{};       // Optional.
  Tensor d_initial_state{};  // Optional; needs initial_state.
  Activation activation = Activation::identity;
  Order order = Order::bias_last;
  Math math = Math::automatic;  // cuda_fast.
  /// S. If set, the states must agree with it.
  std::optional<int64_t> state_len{};
};
LASTBIT_DECLARE_OPERATION(causal_conv1d_backward, CausalConv1dBackwardArgs);

}  // namespace lastbit
