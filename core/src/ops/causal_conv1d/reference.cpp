// The scalar convolution behind causal_conv1d, its states and its update.

#include <algorithm>

#include "backends.hpp"
#include "ops/causal_conv1d/problem.hpp"

namespace lastbit::detail::reference {
namespace {

/// Neighbouring channels are taken together, so that either layout reuses its cache lines.
constexpr int64_t kBlockChannels = 32;

// `kIsUpdate` leaves out seq_idx and fresh slots, so that the update's firmware lacks their code.

template <bool kIsUpdate>
float input(const ConvProblem& p, const ConvSequence& sequence, int64_t token, int64_t channel,
            int64_t tap) {
  const int64_t source = token - (p.taps() - 1) + tap;
  if (!kIsUpdate && !p.ids().same_id(sequence.row, source, token)) return 0.0F;
  if (source >= sequence.begin) return get(p.x, sequence.row, source, channel);
  if (!kIsUpdate && !p.has_history(sequence)) return 0.0F;
  return get(p.initial_state, sequence.slot, channel,
             p.state_position(sequence, sequence.begin - source));
}

template <bool kIsUpdate>
float sum(const ConvProblem& p, const ConvSequence& sequence, int64_t token, int64_t channel) {
  const float bias = p.bias.present() ? get(p.bias, channel) : conv_absent_bias(p.order);
  float z = conv_begin(p.order, bias);
  for (int64_t tap = 0; tap < p.taps(); ++tap) {
    z = conv_tap(p.order, input<kIsUpdate>(p, sequence, token, channel, tap),
                 get(p.weight, tap, channel), z);
  }
  return conv_end(p.order, z, bias);
}

template <bool kIsUpdate>
float output(const ConvProblem& p, const ConvSequence& sequence, int64_t token, int64_t channel) {
  if (kIsUpdate ? sequence.slot < 0 : p.ids().is_padding(sequence, token)) return 0.0F;
  const float z = sum<kIsUpdate>(p, sequence, token, channel);
  const float y = conv_activate(p.activation, p.order, p.math, z);
  if (!p.residual.present()) return y;
  return conv_add_residual(p.order, y, get(p.residual, sequence.row, token, channel));
}

template <bool kIsUpdate>
void write_state(const ConvProblem& p, const ConvSequence& sequence, int64_t channel) {
  const Tensor& state = p.final_state;
  const int64_t length = sequence.kept;
  const bool ring = p.cache_seqlens.present();
  const int64_t first = ring ? sequence.ring + sequence.length() : 0;
  // Oldest first, so that a state can be shifted in place.
  for (int64_t i = 0; i < length; ++i) {
    const int64_t token = sequence.end - length + i;
    const int64_t position = (first + i) % length;
    const int64_t to = offset_of(state, sequence.slot, channel, position);
    if (!kIsUpdate &&
        (!p.ids().keeps(sequence, token) || (token < sequence.begin && !p.has_history(sequence)))) {
      store(state, to, 0.0F);
    } else if (token >= sequence.begin) {
      copy_element(p.x, offset_of(p.x, sequence.row, token, channel), state, to);
    } else if (!ring) {
      const int64_t from = offset_of(p.initial_state, sequence.slot, channel,
                                     p.state_position(sequence, sequence.begin - token));
      copy_element(p.initial_state, from, state, to);
    }
  }
}

}  // namespace

void copy_element(const Tensor& from, int64_t from_offset, const Tensor& to, int64_t to_offset) {
  if (from.dtype == to.dtype) return move_bits(from, from_offset, to, to_offset);
  store(to, to_offset, load(from, from_offset));
}

float conv_input(const ConvProblem& p, const ConvSequence& sequence, int64_t token, int64_t channel,
                 int64_t tap) {
  return input<false>(p, sequence, token, channel, tap);
}

float conv_sum(const ConvProblem& p, const ConvSequence& sequence, int64_t token, int64_t channel) {
  return sum<false>(p, sequence, token, channel);
}

template <bool kIsUpdate = false>
static void convolve(const ConvProblem& p, const Launch& launch) {
  const int64_t blocks = ceil_div(p.channels(), kBlockChannels);
  const int64_t mean_length =
      !kIsUpdate && p.cu_seqlens.present() ? p.tokens() / p.cu_seqlens.shape[0] : p.tokens();
  const int64_t cost =
      std::min(p.channels(), kBlockChannels) * (p.y.present() ? mean_length + 1 : 1) * kScalarCost;
  for_each_index(launch, p.sequences() * blocks, cost, [&](int64_t index) {
    const ConvSequence sequence =
        kIsUpdate ? p.updated_row(index / blocks) : p.sequence(index / blocks);
    const int64_t first = index % blocks * kBlockChannels;
    const int64_t last = std::min(first + kBlockChannels, p.channels());
    for (int64_t token = sequence.begin; (kIsUpdate || p.y.present()) && token < sequence.end;
         ++token) {
      for (int64_t channel = first; channel < last; ++channel) {
        put(output<kIsUpdate>(p, sequence, token, channel), p.y, sequence.row, token, channel);
      }
    }
    if (!p.final_state.present() || sequence.slot < 0) return;
    const ConvSequence trimmed = kIsUpdate ? sequence : p.ids().trimmed(sequence);
    for (int64_t channel = first; channel < last; ++channel)
      write_state<kIsUpdate>(p, trimmed, channel);
  });
}

void run(const CausalConv1dArgs& args, const Launch& launch) { convolve(problem_of(args), launch); }
void run(const CausalConv1dStatesArgs& args, const Launch& launch) {
  convolve(problem_of(args), launch);
}
void run(const CausalConv1dUpdateArgs& args, const Launch& launch) {
  convolve<true>(problem_of(args), launch);
}

}  // namespace lastbit::detail::reference
