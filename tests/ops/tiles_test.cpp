// The paths that small random calls seldom reach: many short rows, transposed tensors, a decoding
// step of any filter, the inside of a long backward pass, and saturated sums.

#include "ops/causal_conv1d/calls.hpp"

namespace lastbit::test {
namespace {

/// The call in the layout that it has, and in random ones.
template <class Args>
void check_agreement(const Args& args, Source& source) {
  const Call call = described(call_of(args));
  Sample expected = result_of(call);
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name, ", ", to_string(call));
    CHECK_OK(outputs_fault(result_of(call, setting).call, expected.call));
  }
  CHECK_OK(agreement_fault(call, source, backend_settings()));
}

Tensor matrix(Source& source, DType dtype, int64_t rows, int64_t columns, bool transposed) {
  return transposed ? source.values(dtype, {columns, rows}).transpose(0, 1)
                    : source.values(dtype, {rows, columns});
}

TEST_CASE("row operations: many rows, short or transposed") {
  for (uint64_t seed = 0; seed < 48; ++seed) {
    Source source(seed, false);
    const DType dtype = source.dtype();
    const bool transposed = seed % 3 == 0;
    const int64_t rows = source.between(12, 70);
    const int64_t groups = source.pick({1, 1, 2});
    const int64_t width =
        groups * source.between(1, source.pick({20, 130, transposed ? 700 : 280}));
    const Tensor x = matrix(source, dtype, rows, width, transposed);
    const Tensor other = matrix(source, dtype, rows, width, source.chance(0.5));
    const Tensor weight = source.values(source.dtype(), {width});
    check_agreement(ResidualArgs{.branch = x, .scale = weight, .residual = other}, source);
    check_agreement(RowSumArgs{.x = x}, source);
    check_agreement(SoftmaxArgs{.x = x, .log = source.chance(0.5)}, source);
    check_agreement(RmsNormArgs{.x = x, .weight = weight}, source);
    const Tensor per_row = Tensor::contiguous(nullptr, DType::f32, {rows});
    check_agreement(
        LayerNormArgs{.x = x, .weight = weight, .bias = weight, .mean = per_row, .rstd = per_row},
        source);
    FusedRmsNormArgs fused{.x = x, .weight = weight, .groups = groups};
    (source.chance(0.5) ? fused.residual : fused.gate) = other;
    fused.round_before_weight = source.chance(0.5);
    check_agreement(fused, source);
  }
}

TEST_CASE("causal_conv1d_update: one token of any filter, state and ring, in rows that abut") {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Source source(seed, false);
    const ConvShape shape{source.between(1, 20), 1, source.between(1, 140), source.between(2, 9),
                          source.dtype()};
    const int64_t length = shape.taps + source.pick({-1, 0, 1, 7, 23});
    CausalConv1dUpdateArgs args =
        update_of(conv_inputs(source, shape),
                  source.values(shape.dtype, {shape.batch, shape.channels, length}));
    args.weight = matrix(source, shape.dtype, shape.taps, shape.channels, seed % 4 != 0);
    if (args.bias.present()) args.bias = source.values(shape.dtype, {shape.channels});
    if (seed % 3 == 0) {
      std::vector<int64_t> positions(shape.batch);
      for (int64_t& position : positions) position = source.between(0, 2 * length);
      args.cache_seqlens = source.keep(indices_of(positions));
    }
    check_agreement(args, source);
  }
}

TEST_CASE("causal_conv1d_backward: 16-bit SiLU through several tiles") {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Source source(seed, false);
    const bool time_major = seed % 2 == 0;
    const ConvShape shape{
        1,
        time_major ? source.between(260, 420) : source.between(36, 70),
        time_major ? source.pick<int64_t>({32, 45}) : source.pick<int64_t>({64, 100, 288}),
        source.between(2, 4),
        source.pick({DType::bf16, DType::f16}),
        time_major};
    CausalConv1dArgs forward = conv_inputs(source, shape);
    forward.activation = Activation::silu;
    CausalConv1dBackwardArgs args = backward_of(forward, conv_tokens(source, shape));
    if (source.chance(0.5))
      args.d_final_state = source.values(shape.dtype, {1, shape.channels, 20});
    check_agreement(args, source);
  }
}

TEST_CASE("causal_conv1d: 16-bit SiLU of sums that saturate or vanish, with a residual of zeros") {
  // The sums are the biases: each edge, its neighbours, and their negatives.
  std::vector<double> sums;
  for (const double edge :
       {0.0, 0x1p-149, 0x1p-126, 17.0, 22.0, 80.0, 87.5, 88.72284, 89.0, 104.0, 65520.0, 3.4e38}) {
    for (int step = -8; step < 8; ++step) {
      sums.push_back(edge * (1 + step * 0x1p-23));
      sums.push_back(-sums.back());
    }
  }
  const int64_t count = std::ssize(sums);
  const Array bias = array_of(DType::f32, {count}, sums);
  Source source(0, false);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Array zeros = full(dtype, {1, 2, count}, 0);
    const Array negative_zeros = full(dtype, {1, 2, count}, -0.0);
    for (const Tensor& residual : {Tensor{}, Tensor(zeros), Tensor(negative_zeros)}) {
      CausalConv1dArgs args{.x = zeros,
                            .weight = zeros.select(0, 0),
                            .bias = bias,
                            .residual = residual,
                            .activation = Activation::silu};
      for (const Math math : kFlavours) {
        args.math = math;
        check_agreement(args, source);
      }
      args.math = Math::cuda_fast;
      args.order = Order::bias_first;
      check_agreement(args, source);
    }
  }
}

}  // namespace
}  // namespace lastbit::test
