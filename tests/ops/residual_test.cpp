#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const Dims shape = source.rows_shape(1);
  ResidualArgs args{.branch = source.values(dtype, shape),
                    .scale = source.values(source.dtype(), {shape.values[shape.rank - 1]}),
                    .residual = source.values(source.chance(0.3) ? DType::f32 : dtype, shape)};
  if (source.chance(0.1)) args.scale.strides[0] = 0;
  if (source.chance(0.1)) args.residual.strides[0] = 0;
  return described(call_of(args));
}
LASTBIT_SWEEP(residual, generate, 400, 16);

Call make(const Tensor& branch, const Tensor& scale, const Tensor& residual) {
  return described(call_of(ResidualArgs{.branch = branch, .scale = scale, .residual = residual}));
}

TEST_CASE("residual: every 16-bit branch and residual") {
  for (const DType dtype : kHalfTypes) {
    const Array other = full(dtype, every_pattern(dtype).dims(), -0.0);
    const Array scale = full(DType::f32, {other.width()}, 0.7);
    CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& x) { return make(x, scale, other); }));
    CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& x) { return make(other, scale, x); }));
  }
}

TEST_CASE("residual: the product is rounded before the sum, and the scale is not rounded") {
  const auto one = [](DType dtype, double value) { return full(dtype, {1}, value); };
  // (1 + 2^-12)^2 = 1 + 2^-11 + 2^-24, whose last term only a fused multiply-add would keep.
  const Array factor = one(DType::f32, 1 + 0x1p-12);
  CHECK_OK(golden_fault(make(factor, factor, one(DType::f32, -1)), "y", one(DType::f32, 0x1p-11)));
  // 1.5 * (1 + 3 * 2^-10) rounds up in bf16, but the scale alone rounds to 1.
  CHECK_OK(golden_fault(
      make(one(DType::bf16, 1.5), one(DType::f32, 1 + 0x3p-10), one(DType::bf16, -1.5)), "y",
      one(DType::bf16, 0x1p-7)));
}

TEST_CASE("residual: a float32 stream keeps what 16 bits would lose") {
  const Array y = full(DType::f32, {1}, 1000.25);
  CHECK_OK(golden_fault(
      make(full(DType::bf16, {1}, 0.5), full(DType::f32, {1}, 0.5), full(DType::f32, {1}, 1000)),
      "y", y));
}

TEST_CASE("residual: bad input") {
  using Args = ResidualArgs;
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array half = full(DType::f16, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  const Tensor row = x.select(0, 0);
  CHECK_REFUSED((Args{x, x, x, y}), {"residual: scale: expected shape [D] = [3], got [2, 3]"});
  CHECK_REFUSED((Args{x, row, row, y}), {"residual: expected shape [2, 3], got [3]"});
  CHECK_REFUSED((Args{x, row, half, y}), {"residual: expected dtype f32 like branch, got f16"},
                Code::invalid_dtype);
  CHECK_REFUSED((Args{row.select(0, 0), row, x, y}), {"branch: expected shape [..., D], got []"});
  CHECK_REFUSED((Args{x, row, y, x}), {"y: expected no overlap with scale"});
}

}  // namespace
}  // namespace lastbit::test
