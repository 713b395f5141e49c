// The generators of the convolution's calls, and their sweeps.

#include "ops/causal_conv1d/calls.hpp"

#include <algorithm>

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

/// Models mostly keep their parameters and states in x's dtype, and the fastest paths need that.
DType parameter_dtype(Source& source, DType dtype) {
  return source.chance(0.7) ? dtype : source.dtype();
}

/// An output that lies in memory as `model` does.
Tensor output_like(Tensor model) {
  model.data = nullptr;
  return model;
}

int64_t random_state_length(Source& source, int64_t taps) {
  return taps + source.pick<int64_t>({-1, -1, -1, 0, 0, 0, 1, 6});
}

Tensor random_state(Source& source, DType dtype, int64_t slots, int64_t channels, int64_t length) {
  if (source.chance(0.75)) return source.values(dtype, {slots, channels, length});
  return source.values(dtype, {slots, length, channels}).transpose(1, 2);
}

/// Runs of ids, some of them negative and some the same as an earlier run's.
Tensor random_ids(Source& source, const ConvShape& shape) {
  const double change = source.pick({0.01, 0.1, 0.5});
  std::vector<double> ids;
  for (int64_t id = 0; std::ssize(ids) < shape.batch * shape.tokens;) {
    if (source.chance(change)) id = source.between(-1, 3);
    ids.push_back(static_cast<double>(id));
  }
  return source.keep(array_of(source.index_dtype(), {shape.batch, shape.tokens}, ids));
}

/// Returns the number of sequences.
int64_t pack_at_random(Source& source, const ConvShape& shape, Tensor& cu_seqlens) {
  if (shape.batch != 1 || source.chance(0.6)) return shape.batch;
  const int64_t sequences = source.between(1, 5);
  cu_seqlens =
      source.keep(indices_of(conv_offsets(source, shape.tokens, sequences), source.index_dtype()));
  return sequences;
}

CausalConv1dArgs served_at_random(Source& source, CausalConv1dArgs args, int64_t sequences,
                                  int64_t length) {
  const Served served = random_serving(source, sequences);
  served.give_to(args);
  const int64_t room = args.seq_idx.present() ? 0 : random_drafts(source, args.x.shape[1]);
  if (room > 0) {
    std::vector<int64_t> accepted(sequences);
    for (int64_t& count : accepted) count = source.between(1, room);
    args.num_accepted = source.keep(indices_of(accepted, source.index_dtype()));
    length = args.weight.shape[0] + room - 2;
  }
  args.final_state = args.initial_state = random_state(
      source, parameter_dtype(source, args.x.dtype), served.slots, args.x.width(), length);
  return args;
}

Call generate_forward(Source& source) {
  const ConvShape shape = random_conv_shape(source);
  CausalConv1dArgs args = conv_inputs(source, shape);
  args.y = output_like(args.x);
  if (source.chance(0.25)) args.seq_idx = random_ids(source, shape);
  const int64_t sequences =
      args.seq_idx.present() ? shape.batch : pack_at_random(source, shape, args.cu_seqlens);
  const int64_t length = random_state_length(source, shape.taps);
  if (source.chance(0.3)) return call_of(served_at_random(source, args, sequences, length));
  const auto state = [&](DType dtype) {
    return random_state(source, dtype, sequences, shape.channels, length);
  };
  if (source.chance(0.6)) args.initial_state = state(parameter_dtype(source, shape.dtype));
  if (source.chance(0.2)) {
    args.final_state = args.initial_state;
  } else if (source.chance(0.7)) {
    args.final_state = output_like(state(shape.dtype));
  }
  return call_of(args);
}
LASTBIT_SWEEP(causal_conv1d, generate_forward, 350, 30);

Call generate_states(Source& source) {
  const ConvShape shape = random_conv_shape(source);
  CausalConv1dStatesArgs args{.x = conv_tokens(source, shape)};
  const int64_t sequences = pack_at_random(source, shape, args.cu_seqlens);
  const int64_t length = source.chance(0.7) ? source.between(2, 4) : source.length(20);
  const auto state = [&](DType dtype) {
    return random_state(source, dtype, sequences, shape.channels, length);
  };
  if (source.chance(0.6)) args.initial_state = state(parameter_dtype(source, shape.dtype));
  const bool in_place = args.initial_state.present() && source.chance(0.3);
  args.final_state = in_place ? args.initial_state : output_like(state(shape.dtype));
  return call_of(args);
}
LASTBIT_SWEEP(causal_conv1d_states, generate_states, 100, 8);

Call generate_update(Source& source) {
  ConvShape shape = random_conv_shape(source);
  if (source.chance(0.85)) shape.tokens = source.chance(0.7) ? 1 : source.between(2, 9);
  if (source.large && shape.tokens < 10) {
    shape.batch = source.between(1, 5);
    shape.channels = source.chance(0.5) ? 1024 * source.between(1, 4) : source.length(3000);
  }
  const bool indexed = source.chance(0.4);
  const int64_t slots = shape.batch + (indexed ? source.between(0, 2) : 0);
  const Tensor state = random_state(source, parameter_dtype(source, shape.dtype), slots,
                                    shape.channels, random_state_length(source, shape.taps));
  CausalConv1dUpdateArgs args = update_of(conv_inputs(source, shape), state);
  args.y = output_like(args.x);
  if (indexed) {
    args.state_indices =
        source.keep(indices_of(random_slots(source, shape.batch, slots), source.index_dtype()));
  }
  if (source.chance(0.25)) {
    std::vector<int64_t> lengths(shape.batch);
    for (int64_t& length : lengths) length = source.between(0, source.pick({5, INT32_MAX}));
    args.cache_seqlens = source.keep(indices_of(lengths, source.index_dtype()));
  }
  return call_of(args);
}
LASTBIT_SWEEP(causal_conv1d_update, generate_update, 220, 30);

Call generate_backward(Source& source) {
  const ConvShape shape = random_conv_shape(source);
  CausalConv1dBackwardArgs args =
      backward_of(conv_inputs(source, shape), conv_tokens(source, shape));
  if (source.chance(0.25)) args.seq_idx = random_ids(source, shape);
  if (source.chance(0.6)) {
    const int64_t sequences =
        args.seq_idx.present() ? shape.batch : pack_at_random(source, shape, args.cu_seqlens);
    const int64_t length = random_state_length(source, shape.taps);
    for (Tensor* state : {&args.initial_state, &args.d_final_state}) {
      if (source.chance(0.5)) continue;
      *state = random_state(source, parameter_dtype(source, shape.dtype), sequences, shape.channels,
                            length);
    }
  }
  args.dx = output_like(args.x);
  if (source.chance(0.9)) args.d_weight = output_like(args.weight);
  if (source.chance(0.9)) args.d_bias = output_like(args.bias);
  if (source.chance(0.9)) args.d_residual = output_like(args.residual);
  if (source.chance(0.9)) args.d_initial_state = output_like(args.initial_state);
  return call_of(args);
}
LASTBIT_SWEEP(causal_conv1d_backward, generate_backward, 200, 20);

}  // namespace

ConvShape random_conv_shape(Source& source) {
  ConvShape shape{.batch = source.chance(0.5) ? 1 : source.length(3),
                  .taps = source.pick<int64_t>({1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 5, 9, 35}),
                  .dtype = source.dtype(),
                  .time_major = source.chance(0.45)};
  const int64_t elements =
      (source.large ? 600000 : 20000) / std::max<int64_t>(shape.batch, 1) / (shape.taps + 2);
  const int64_t most_tokens =
      source.large ? source.pick({40, 600, 5000}) : source.pick({6, 40, 300, 1200});
  shape.tokens = source.length(most_tokens);
  const int64_t most_channels =
      std::max<int64_t>(elements / std::max<int64_t>(shape.tokens, 20), 1);
  shape.channels = source.length(most_channels);
  if (shape.channels > 0 && source.chance(0.4)) shape.channels = (shape.channels + 31) / 32 * 32;
  return shape;
}

Tensor conv_tokens(Source& source, const ConvShape& shape) {
  // The large values leave the range in which the kernels may estimate a sigmoid.
  const float deviation = source.pick({1.0F, 1.0F, 1.0F, 1.0F, 0.001F, 30.0F});
  if (!shape.time_major) {
    return source.values(shape.dtype, {shape.batch, shape.tokens, shape.channels}, deviation);
  }
  return source.values(shape.dtype, {shape.batch, shape.channels, shape.tokens}, deviation)
      .transpose(1, 2);
}

CausalConv1dArgs conv_inputs(Source& source, const ConvShape& shape) {
  CausalConv1dArgs args{.x = conv_tokens(source, shape)};
  const DType dtype = parameter_dtype(source, shape.dtype);
  args.weight = source.chance(0.5)
                    ? source.values(dtype, {shape.taps, shape.channels}, 0.5F)
                    : source.values(dtype, {shape.channels, shape.taps}, 0.5F).transpose(0, 1);
  if (source.chance(0.7))
    args.bias = source.values(parameter_dtype(source, dtype), {shape.channels});
  if (source.chance(0.3)) args.residual = conv_tokens(source, shape);
  args.activation = source.pick({Activation::identity, Activation::relu, Activation::silu,
                                 Activation::silu, Activation::silu});
  if (source.chance(0.35)) {
    args.order = Order::bias_first;
  } else {
    args.math = source.math();
  }
  return args;
}

std::vector<int64_t> conv_offsets(Random& random, int64_t tokens, int64_t parts) {
  std::vector<int64_t> offsets = {0};
  while (std::ssize(offsets) < parts) {
    const int64_t length = random.between(0, random.chance(0.4) ? 2 : 2 * tokens / parts);
    offsets.push_back(std::min(tokens, offsets.back() + length));
  }
  offsets.push_back(tokens);
  return offsets;
}

CausalConv1dUpdateArgs update_of(const CausalConv1dArgs& forward, const Tensor& state) {
  return {.x = forward.x,
          .weight = forward.weight,
          .bias = forward.bias,
          .residual = forward.residual,
          .state = state,
          .activation = forward.activation,
          .order = forward.order,
          .math = forward.math};
}

CausalConv1dBackwardArgs backward_of(const CausalConv1dArgs& forward, const Tensor& dy) {
  return {.x = forward.x,
          .weight = forward.weight,
          .bias = forward.bias,
          .residual = forward.residual,
          .initial_state = forward.initial_state,
          .cu_seqlens = forward.cu_seqlens,
          .seq_idx = forward.seq_idx,
          .dy = dy,
          .activation = forward.activation,
          .order = forward.order,
          .math = forward.math};
}

}  // namespace lastbit::test
