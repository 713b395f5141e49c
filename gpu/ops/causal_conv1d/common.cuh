#pragma once

// The one form that CUDA kernels give to the four convolution operations, and its elements one at a
// time, for any width and layout.

#include <cstdint>
#include <cstdlib>

#include "gpu/logistic.cuh"
#include "gpu/sequences.cuh"
#include "ops/causal_conv1d/problem.hpp"

namespace lastbit::detail::gpu {

/// The tuned kernels keep filters up to this width in registers.
inline constexpr int kTaps = 4;
inline constexpr int kHistory = kTaps - 1;

/// Keeps the bits if the dtypes agree.
LASTBIT_DEVICE Bits<1> converted(Bits<1> bits, DType from, DType to) {
  return from == to ? bits : narrow(to, Pack<1>{widen_one(from, bits)});
}

LASTBIT_DEVICE void copy_element(const Tensor& from, int64_t from_offset, const Tensor& to,
                                 int64_t to_offset) {
  deposit(to.dtype, to.data, to_offset,
          converted(fetch_one(from, from_offset), from.dtype, to.dtype));
}

/// An element on its way from memory.
struct Fetched {
  Bits<1> bits;
  DType dtype;

  LASTBIT_DEVICE float value() const { return widen_one(dtype, bits); }
};

/// A `ConvProblem` that holds its views, so that it can be a kernel's parameter.
struct Conv {
  Tensor x, weight, bias, residual, initial_state, cu_seqlens, seq_idx, state_indices,
      cache_seqlens, has_initial_state, num_accepted, y, final_state;
  Activation activation;
  Order order;
  Math math;
  int64_t pad_slot;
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
        has_initial_state(p.has_initial_state),
        num_accepted(p.num_accepted),
        y(p.y),
        final_state(p.final_state),
        activation(p.activation),
        order(p.order),
        math(p.math),
        pad_slot(p.pad_slot),
        sequences(p.sequences()) {}

  constexpr int64_t tokens() const { return x.shape[1]; }
  constexpr int64_t channels() const { return x.shape[2]; }
  constexpr int64_t taps() const { return weight.shape[0]; }
  constexpr int64_t state_length() const { return initial_state.shape[2]; }

  LASTBIT_DEVICE ConvSequence sequence(int64_t index) const {
    const Serving serving{state_indices, has_initial_state, num_accepted, pad_slot,
                          initial_state.shape[0]};
    ConvSequence s = served(serving, index, bounded_sequence(cu_seqlens, tokens(), index), taps(),
                            final_state.shape[2]);
    if (cache_seqlens.present() && state_length() > 0) {
      s.ring = most(get_index(cache_seqlens, index), 0) % state_length();
    }
    return s;
  }
  LASTBIT_DEVICE bool has_history(const ConvSequence& s) const {
    return initial_state.present() && !s.is_fresh;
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

  LASTBIT_DEVICE ConvIds ids() const { return {seq_idx}; }

  /// Where the state holds the entry `age` tokens before the sequence, from 1 to S.
  LASTBIT_DEVICE int64_t state_offset(const ConvSequence& s, int64_t age, int64_t channel) const {
    const int64_t position = s.ring - age + (age > s.ring ? state_length() : 0);
    return offset_of(initial_state, s.slot, channel, position);
  }

  /// The sequence with its state before it; zero where no tap of the sequence reaches.
  LASTBIT_DEVICE Fetched input(const ConvSequence& s, int64_t token, int64_t channel) const {
    Fetched entry{{}, x.dtype};
    const int64_t age = s.begin - token;
    if (age <= 0 && token < s.end) entry.bits = fetch_one(x, offset_of(x, s.row, token, channel));
    if (age > 0 && has_history(s) && age < taps() && s.slot >= 0) {
      entry = {fetch_one(initial_state, state_offset(s, age, channel)), initial_state.dtype};
    }
    return entry;
  }

  /// What `tap` multiplies for the output at `token`.
  LASTBIT_DEVICE float tap_input(const ConvSequence& s, int64_t token, int64_t channel,
                                 int64_t tap) const {
    const int64_t source = token - (taps() - 1) + tap;
    return ids().same_id(s.row, source, token) ? input(s, source, channel).value() : 0.0F;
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

  /// Activates z, adds the residual and stores the output.
  LASTBIT_DEVICE void finish(float z, int64_t row, int64_t token, int64_t channel) const {
    float result = conv_activate(activation, order, math, z);
    if (residual.present()) {
      result = conv_add_residual(order, result, get(residual, row, token, channel));
    }
    put(result, y, row, token, channel);
  }

  /// For a trimmed sequence. Oldest first, so that a state can be shifted in place.
  LASTBIT_DEVICE void write_state(const ConvSequence& s, int64_t channel) const {
    const int64_t length = s.kept;
    const bool ring = cache_seqlens.present();
#pragma unroll 1
    for (int64_t i = ring ? most(length - s.length(), 0) : 0; i < length; ++i) {
      const int64_t token = s.end - length + i;
      const int64_t position = ring ? (s.ring + s.length() + i) % length : i;
      const int64_t to = offset_of(final_state, s.slot, channel, position);
      if (!ids().keeps(s, token) || (token < s.begin && !has_history(s))) {
        store(final_state, to, 0.0F);
      } else if (token >= s.begin) {
        copy_element(x, offset_of(x, s.row, token, channel), final_state, to);
      } else {
        copy_element(initial_state, state_offset(s, s.begin - token, channel), final_state, to);
      }
    }
  }
};

/// One channel's filter of at most `kTaps` taps. A narrower one leaves out the oldest.
struct Filter {
  float weights[kTaps];
  float bias;

  static LASTBIT_DEVICE Filter read(const Conv& conv, int64_t channel) {
    Bits<1> bits[kTaps];
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      const int tap = max(j - kTaps + static_cast<int>(conv.taps()), 0);
      bits[j] = fetch_one(conv.weight, offset_of(conv.weight, tap, channel));
    }
    Bits<1> bias_bits = {};
    if (conv.bias.present()) bias_bits = fetch_one(conv.bias, offset_of(conv.bias, channel));
    Filter filter;
    filter.bias =
        conv.bias.present() ? widen_one(conv.bias.dtype, bias_bits) : conv_absent_bias(conv.order);
#pragma unroll
    for (int j = 0; j < kTaps; ++j) filter.weights[j] = widen_one(conv.weight.dtype, bits[j]);
    return filter;
  }

  /// z, where input(j) is what `weights[j]` multiplies.
  template <class Input>
  LASTBIT_DEVICE float sum(Order order, int taps, const Input& input) const {
    float z = order == Order::bias_first ? bias : 0.0F;
#pragma unroll
    for (int j = 0; j < kTaps; ++j) {
      if (j == kHistory || j + taps >= kTaps) z = conv_tap(order, input(j), weights[j], z);
    }
    return conv_end(order, z, bias);
  }
};

/// The pack of sum(order, i), with the order as a constant.
template <int N, class Sum>
LASTBIT_DEVICE Pack<N> sums_in(Order order, const Sum& sum) {
  if (order == Order::bias_last)
    return make_pack<N>([&](int i) { return sum(Order::bias_last, i); });
  return make_pack<N>([&](int i) { return sum(Order::bias_first, i); });
}

/// Whether neighbouring tokens lie closer in memory than neighbouring channels.
inline bool runs_along_tokens(const Tensor& t) {
  return t.shape[1] > 1 && (t.shape[2] == 1 || std::abs(t.strides[1]) < std::abs(t.strides[2]));
}

/// The elements of a tensor of rank 3, numbered along the axis with the smaller stride first.
struct Elements {
  int64_t count;
  bool middle_first;
  Divisor first;
  Divisor second;

  explicit Elements(const Tensor& t)
      : count(t.size()),
        middle_first(runs_along_tokens(t)),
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

/// In forward.cu and states.cu. States may be written in place, so they go
/// last.
void queue_outputs(Queue& queue, const Conv& conv);
void queue_states(Queue& queue, const Conv& conv);

}  // namespace lastbit::detail::gpu
