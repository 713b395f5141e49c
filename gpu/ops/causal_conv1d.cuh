#pragma once

// The one form that CUDA kernels give to the four convolution operations, and its elements one at a
// time, for any width and layout.

#include <cstdint>

#include "gpu/pack.cuh"
#include "gpu/sequences.cuh"
#include "ops/causal_conv1d_problem.hpp"

namespace lastbit::detail::gpu {

/// The tuned kernels keep filters up to this width in registers.
inline constexpr int kTaps = 4;
inline constexpr int kHistory = kTaps - 1;

/// Moves the bits if the dtypes agree, and converts otherwise.
LASTBIT_DEVICE void copy_element(const Tensor& from, int64_t from_offset, const Tensor& to,
                                 int64_t to_offset) {
  Bits<1> bits = fetch_one(from, from_offset);
  if (from.dtype != to.dtype) bits = narrow(to.dtype, Pack<1>{widen_one(from.dtype, bits)});
  deposit(to.dtype, to.data, to_offset, bits);
}

/// A `ConvProblem` that holds its views, so that it can be a kernel's parameter.
struct Conv {
  Tensor x, weight, bias, residual, initial_state, cu_seqlens, seq_idx, state_indices,
      cache_seqlens, y, final_state;
  Activation activation;
  Order order;
  Math math;
  int64_t sequences;

  explicit Conv(const ConvProblem& p)
      : x(p.x),
        weight(p.weight),
        bias(p.bias),
        residual(p.residual),
        initial_state(p.initial_state),
        cu_seqlens(p.cu_seqlens),
        seq_idx(p.seq_idx),
        state_indices(p.state_indices),
        cache_seqlens(p.cache_seqlens),
        y(p.y),
        final_state(p.final_state),
        activation(p.activation),
        order(p.order),
        math(p.math),
        sequences(p.sequences()) {}

  constexpr int64_t tokens() const { return x.shape[1]; }
  constexpr int64_t channels() const { return x.shape[2]; }
  constexpr int64_t taps() const { return weight.shape[0]; }
  constexpr int64_t state_length() const { return initial_state.shape[2]; }

  LASTBIT_DEVICE ConvSequence sequence(int64_t index) const {
    const Sequence tokens_of = bounded_sequence(cu_seqlens, tokens(), index);
    const bool ring = cache_seqlens.present() && state_length() > 0;
    return {tokens_of.batch, tokens_of.begin, tokens_of.end,
            bounded_slot(state_indices, initial_state, index),
            ring ? most(get_index(cache_seqlens, index), 0) % state_length() : 0};
  }

  /// It holds the token even if the offsets are bad.
  LASTBIT_DEVICE ConvSequence sequence_of(int64_t row, int64_t token) const {
    const auto offset = [&](int64_t i) { return get_index(cu_seqlens, i); };
    ConvSequence found =
        sequence(cu_seqlens.present() ? last_at_most(sequences, token, offset) : row);
    found.begin = least(found.begin, token);
    found.end = most(found.end, token + 1);
    return found;
  }

  LASTBIT_DEVICE bool is_padding(const ConvSequence& s, int64_t token) const {
    return s.slot < 0 || (seq_idx.present() && get_index(seq_idx, s.row, token) < 0);
  }
  LASTBIT_DEVICE bool same_id(int64_t row, int64_t first, int64_t second) const {
    return !seq_idx.present() || get_index(seq_idx, row, first) == get_index(seq_idx, row, second);
  }

  /// Where the state holds the entry `age` tokens before the sequence, from 1 to S.
  LASTBIT_DEVICE int64_t state_offset(const ConvSequence& s, int64_t age, int64_t channel) const {
    const int64_t position = s.ring - age + (age > s.ring ? state_length() : 0);
    return offset_of(initial_state, s.slot, channel, position);
  }

  /// The sequence with its state before it; zero where no tap of the sequence reaches.
  LASTBIT_DEVICE float input(const ConvSequence& s, int64_t token, int64_t channel) const {
    if (token >= s.begin) return token < s.end ? get(x, s.row, token, channel) : 0.0F;
    const int64_t age = s.begin - token;
    if (!initial_state.present() || age >= taps() || s.slot < 0) return 0.0F;
    return load(initial_state, state_offset(s, age, channel));
  }

  /// What `tap` multiplies for the output at `token`.
  LASTBIT_DEVICE float tap_input(const ConvSequence& s, int64_t token, int64_t channel,
                                 int64_t tap) const {
    const int64_t source = token - (taps() - 1) + tap;
    return source < s.begin || same_id(s.row, source, token) ? input(s, source, channel) : 0.0F;
  }

  /// z, the output before its activation.
  LASTBIT_DEVICE float sum(const ConvSequence& s, int64_t token, int64_t channel) const {
    const float offset = bias.present() ? get(bias, channel) : conv_absent_bias(order);
    float z = conv_begin(order, offset);
#pragma unroll 1
    for (int64_t tap = 0; tap < taps(); ++tap) {
      z = conv_tap(order, tap_input(s, token, channel, tap), get(weight, tap, channel), z);
    }
    return conv_end(order, z, offset);
  }

  /// Oldest first, so that a state can be shifted in place.
  LASTBIT_DEVICE void write_state(const ConvSequence& s, int64_t channel) const {
    const int64_t length = final_state.shape[2];
    const bool ring = cache_seqlens.present();
#pragma unroll 1
    for (int64_t i = ring ? most(length - s.length(), 0) : 0; i < length; ++i) {
      const int64_t token = s.end - length + i;
      const int64_t position = ring ? (s.ring + s.length() + i) % length : i;
      const int64_t to = offset_of(final_state, s.slot, channel, position);
      if (token >= s.begin) {
        copy_element(x, offset_of(x, s.row, token, channel), final_state, to);
      } else if (initial_state.present()) {
        copy_element(initial_state, offset_of(initial_state, s.slot, channel, i + s.length()),
                     final_state, to);
      } else {
        store(final_state, to, 0.0F);
      }
    }
  }
};

/// `Conv::input` for the edges of tuned kernels, which are too rare to be worth inlining.
static __device__ __noinline__ float edge_input(const Conv& conv, ConvSequence sequence,
                                                int64_t token, int64_t channel) {
  return conv.input(sequence, token, channel);
}

/// One channel's filter of at most `kTaps` taps. A narrower one leaves out the oldest.
struct Filter {
  float weights[kTaps];
  float bias;

  LASTBIT_DEVICE void read(const Conv& conv, int64_t channel) {
    Bits<1> bits[kTaps];
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      const int tap = max(j - kTaps + static_cast<int>(conv.taps()), 0);
      bits[j] = fetch_one(conv.weight, offset_of(conv.weight, tap, channel));
    }
    bias = conv_absent_bias(conv.order);
    if (conv.bias.present()) {
      bias = widen_one(conv.bias.dtype, fetch_one(conv.bias, offset_of(conv.bias, channel)));
    }
#pragma unroll
    for (int j = 0; j < kTaps; ++j) weights[j] = widen_one(conv.weight.dtype, bits[j]);
  }

  /// z, where input(j) is what `weights[j]` multiplies.
  template <class Input>
  LASTBIT_DEVICE float sum(Order order, int taps, const Input& input) const {
    float z = conv_begin(order, bias);
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      if (j == kHistory || j + taps >= kTaps) z = conv_tap(order, input(j), weights[j], z);
    }
    return conv_end(order, z, bias);
  }
};

/// The activated outputs, where sum(order, i) is the z of output i.
template <int N, class Sum>
LASTBIT_DEVICE Pack<N> activated(const Conv& conv, const Sum& sum) {
  const auto activate = [&](Activation activation, Order order, Math math, const Pack<N>& z) {
    return make_pack<N>([&](int i) { return conv_activate(activation, order, math, z[i]); });
  };
  Pack<N> z;
  if (conv.order == Order::bias_last) {
    z = make_pack<N>([&](int i) { return sum(Order::bias_last, i); });
    if (conv.activation == Activation::silu) {
      return with_constant(conv.math, [&](auto math) {
        return activate(Activation::silu, Order::bias_last, math, z);
      });
    }
  } else {
    z = make_pack<N>([&](int i) { return sum(Order::bias_first, i); });
    if (conv.activation == Activation::silu) {
      return activate(Activation::silu, Order::bias_first, Math::cuda_fast, z);
    }
  }
  if (conv.activation == Activation::identity) return z;
  return activate(Activation::relu, Order::bias_last, Math::cuda_fast, z);
}

/// The elements of a tensor of rank 3, numbered along the axis with the smaller stride first.
struct Elements {
  int64_t count;
  bool middle_first;
  Divisor first;
  Divisor second;

  explicit Elements(const Tensor& t)
      : count(t.size()),
        middle_first(t.shape[1] > 1 && std::abs(t.strides[1]) < std::abs(t.strides[2])),
        first(t.shape[middle_first ? 1 : 2]),
        second(t.shape[middle_first ? 2 : 1]) {}

  /// False for a thread that has no element.
  LASTBIT_DEVICE bool locate(int64_t& outer, int64_t& middle, int64_t& inner) const {
    const auto line = first.divide(thread_index());
    const auto plane = second.divide(line.quotient);
    outer = plane.quotient;
    middle = middle_first ? line.remainder : plane.remainder;
    inner = middle_first ? plane.remainder : line.remainder;
    return thread_index() < count;
  }
};

/// In causal_conv1d.cu and causal_conv1d_states.cu. States may be written in place, so they go
/// last.
void queue_outputs(Queue& queue, const Conv& conv);
void queue_states(Queue& queue, const Conv& conv);

}  // namespace lastbit::detail::gpu
