// Calls whose sizes and alignment select the tuned kernels, and that cross their tiles.

#include <algorithm>

#include "gpu/device.hpp"
#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

constexpr int kCalls = 150;

Tensor like(Tensor model) {
  model.data = nullptr;
  return model;
}

/// Inputs, y, and sometimes packing or an initial state.
CausalConv1dArgs conv_arguments(Source& source) {
  const bool along_tokens = source.chance(0.5);
  const DType dtype = source.dtype();
  const int64_t batch = source.pick({1, 1, 2});
  int64_t tokens = along_tokens ? 8 * source.length(280) : source.length(source.pick({40, 600}));
  if (source.chance(0.2)) tokens += source.between(1, 7);
  const int64_t channels =
      along_tokens ? source.between(1, 9) : 8 * source.length(tokens > 40 ? 9 : 140);
  const int64_t taps = source.pick({1, 2, 3, 4, 4, 4});
  const auto values = [&] {
    return along_tokens ? source.values(dtype, {batch, channels, tokens}).transpose(1, 2)
                        : source.values(dtype, {batch, tokens, channels});
  };
  CausalConv1dArgs args{.x = values(), .weight = source.values(source.dtype(), {taps, channels})};
  args.y = like(args.x);
  if (source.chance(0.7)) args.bias = source.values(source.dtype(), {channels});
  if (source.chance(0.3)) args.residual = values();
  args.activation =
      source.pick({Activation::identity, Activation::relu, Activation::silu, Activation::silu});
  args.order = source.pick({Order::bias_last, Order::bias_last, Order::bias_first});
  if (args.order == Order::bias_last) args.math = source.math();
  if (source.chance(0.2)) {
    std::vector<double> ids(static_cast<size_t>(batch * tokens));
    const double change = source.pick({0.003, 0.2});
    double id = 0;
    for (double& entry : ids)
      entry = id = source.chance(change) ? static_cast<double>(source.between(-1, 2)) : id;
    args.seq_idx = source.keep(array_of(source.index_dtype(), {batch, tokens}, ids));
    return args;
  }
  int64_t sequences = batch;
  if (batch == 1 && source.chance(0.5)) {
    sequences = source.between(1, 12);
    args.cu_seqlens = source.keep(indices_of(random_offsets(source, tokens, sequences)));
  }
  if (source.chance(0.5)) {
    args.initial_state =
        source.values(source.dtype(), {sequences, channels, taps + source.between(-1, 2)});
  }
  return args;
}

Call conv_call(Source& source) { return call_of(conv_arguments(source)); }

Call backward_call(Source& source) {
  const CausalConv1dArgs forward = conv_arguments(source);
  const Array dy = blank_like(forward.x, Layout::same, source);
  copy_bits(source.values(dy.dtype, dy.dims()), dy);
  CausalConv1dBackwardArgs args{.x = forward.x,
                                .weight = forward.weight,
                                .bias = forward.bias,
                                .initial_state = forward.initial_state,
                                .cu_seqlens = forward.cu_seqlens,
                                .seq_idx = forward.seq_idx,
                                .dy = source.keep(dy),
                                .dx = like(forward.x),
                                .d_weight = like(forward.weight),
                                .d_bias = like(forward.bias),
                                .d_residual = like(forward.residual),
                                .d_initial_state = like(forward.initial_state),
                                .activation = forward.activation,
                                .order = forward.order,
                                .math = forward.math};
  if (args.initial_state.present() && source.chance(0.5)) {
    args.d_final_state = source.values(source.dtype(), args.initial_state.dims());
  }
  return call_of(args);
}

Call rope_call(Source& source) {
  const int64_t width = 8 * source.pick<int64_t>({8, 16, source.between(1, 64)});
  const Dims shape = {source.between(1, 2), source.between(1, 5), source.between(1, 19), width};
  const DType dtype = source.dtype();
  const Dims rotary = {1, shape.values[1], 1, 16 * source.between(0, width / 16)};
  const Tensor cos = source.values(source.dtype(), rotary);
  const Tensor sin = source.values(source.dtype(), rotary);
  const Tensor x = source.values(dtype, shape);
  if (source.chance(0.5)) return described(call_of(CastRopeArgs{.x = x, .cos = cos, .sin = sin}));
  const Tensor k = source.values(dtype, shape).slice(2, 0, source.between(0, shape.values[2]));
  return call_of(RmsRopeArgs{.q = x, .k = k, .cos = cos, .sin = sin, .eps = 1e-6});
}

Call padding_call(Source& source) {
  const int64_t width = 8 * source.between(1, 40);
  const int64_t height = source.between(1, 12000 / width);
  SiluPadFramesArgs args;
  args.batch = source.between(1, 2);
  args.frames = source.between(1, 2);
  args.padding = std::min({source.pick<int64_t>({0, 1, 1, 2, 3, 11}), height - 1, width - 1});
  args.front = source.between(0, 2);
  args.math = source.math();
  args.x = source.values(source.dtype(), {args.batch * args.frames, 2, 1, height, width}, 4);
  return described(call_of(args));
}

/// Many heads, which are not split among blocks, or keys or values too wide for one pass.
Call scan_call(Source& source) {
  ScanShape shape{.tokens = source.between(1, 40), .key_width = 16, .value_width = 72};
  const int64_t kind = source.between(0, 2);
  if (kind == 0) shape.heads = 70;
  if (kind == 1) shape.key_width = source.pick({256, 300, 512, 1030});
  if (kind == 2) shape.value_width = source.pick({129, 256, 520});
  return described(source.chance(0.5) ? call_of(mamba_inputs(source, shape))
                                      : call_of(delta_inputs(source, shape)));
}

// Hardware may flush a sum just below the smallest normal number before or after rounding it.
CUDA_TEST_CASE("bias_first flushes as the reference does at the smallest normal number") {
  constexpr int64_t kCount = 4096;
  Random random(0);
  const Array x = blank(DType::f32, {1, 1, kCount});
  const Array weight = blank(DType::f32, {1, kCount});
  for (int64_t i = 0; i < kCount; ++i) {
    set_value(weight, i, i == 0 ? 0.5 : random.uniform(0.5, 1));
    set_value(x, i, 0x1p-126 / value_at(weight, i));
    set_bits(x, i, bits_at(x, i) - (i + 1) % 2);
  }
  CHECK_OK(device_fault(
      described(call_of(CausalConv1dArgs{.x = x, .weight = weight, .order = Order::bias_first})),
      random));
}

CUDA_TEST_CASE("tiles of the convolution") { sweep_on_device(conv_call, false, 3 * kCalls); }
CUDA_TEST_CASE("tiles of the backward pass") { sweep_on_device(backward_call, false, 2 * kCalls); }
CUDA_TEST_CASE("tiles of both RoPEs") { sweep_on_device(rope_call, false, 2 * kCalls); }
CUDA_TEST_CASE("rms_rope with several heads in a thread") {
  Source source(0, true);
  const Tensor fused = source.values(DType::f16, {1, 2200, 27, 64});
  const Tensor table = source.values(DType::f32, {1, 2200, 1, 48});
  CHECK_OK(device_fault(call_of(RmsRopeArgs{.q = fused.slice(2, 0, 23),
                                            .k = fused.slice(2, 23, 27),
                                            .cos = table,
                                            .sin = table,
                                            .eps = 1e-6}),
                        source));
}
CUDA_TEST_CASE("tiles of silu_pad_frames") { sweep_on_device(padding_call, false, kCalls); }
CUDA_TEST_CASE("tiles of the scans") { sweep_on_device(scan_call, false, kCalls / 2); }

}  // namespace
}  // namespace lastbit::test
