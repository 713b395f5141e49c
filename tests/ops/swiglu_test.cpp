#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const float deviation = source.pick({1.0F, 4.0F, 40.0F});
  SwigluArgs args{.math = source.math()};
  if (source.chance(0.4)) {
    if (source.chance(0.5)) args.limit = source.pick({0.0, 1.3, 7.0});
    args.gate_function = source.gate_function();
    args.single_rounding = source.chance(0.5);
  }
  if (source.chance(0.5)) {
    const Dims shape = source.rows_shape(0);
    args.gate = source.values(dtype, shape, deviation);
    args.value = source.values(dtype, shape);
    return described(call_of(args));
  }
  Dims shape = source.rows_shape(1);
  shape.values[shape.rank - 1] *= 2;
  args.x = source.values(dtype, shape, deviation);
  if (source.chance(0.6)) return described(call_of(args));
  args.x = source.keep(relaid(args.x, source.pick({Layout::same, Layout::irregular}), source));
  args.y = args.x.slice(-1, 0, args.x.width() / 2);
  return call_of(args);
}
LASTBIT_SWEEP(swiglu, generate, 600, 24);

TEST_CASE("swiglu: every 16-bit gate in each flavour, and every value") {
  for (const DType dtype : kHalfTypes) {
    const Dims shape = every_pattern(dtype).dims();
    const Array other = full(dtype, shape, -1.4);
    const Array ones = full(dtype, shape, 1);
    for (const Math math : kFlavours) {
      for (const Tensor& value : {ones, other}) {
        CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& gate) {
          return described(call_of(SwigluArgs{.gate = gate, .value = value, .math = math}));
        }));
      }
    }
    CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& value) {
      return described(call_of(SwigluArgs{.gate = other, .value = value}));
    }));
  }
}

TEST_CASE("swiglu: one tensor, two tensors and in place on the gate half give the same bits") {
  Random random(1);
  for (const DType dtype : kFloatTypes) {
    const Array x = normal(random, dtype, {5, 134}, 3, 0.02);
    const SwigluArgs two{
        .gate = x.slice(1, 0, 67), .value = x.slice(1, 67, 134), .math = Math::cuda_fast};
    const Array y = copy_of(result_of(described(call_of(two))).output("y"));
    CHECK_OK(golden_fault(described(call_of(SwigluArgs{.x = x})), "y", y));
    CHECK_OK(golden_fault(call_of(SwigluArgs{.x = x, .y = two.gate}), "y", y));
  }
}

TEST_CASE("swiglu: the limit caps the gate from above and the value on both sides") {
  const Array gate = array_of(DType::f32, {3}, {20, -20, 1});
  const Array value = array_of(DType::f32, {3}, {-30, 30, 2});
  Sample result =
      result_of(described(call_of(SwigluArgs{.gate = gate, .value = value, .limit = 10})));
  CHECK_OK(closeness_fault(result.output("y"), {-99.99546, -4.122307e-7, 1.4621172}, 1e-6, 0));
  CHECK_REFUSED((SwigluArgs{.gate = gate, .value = value, .y = result.output("y"), .limit = -1}),
                {"limit: expected a number of at least 0"});
}

TEST_CASE("swiglu: single_rounding rounds the float32 result once") {
  Random random(1);
  const Array x = normal(random, DType::bf16, {4, 200});
  const Array wide = array_of(DType::f32, x.dims(), values_of(x));
  Sample exact = result_of(described(call_of(SwigluArgs{.x = wide})));
  const Array y = array_of(DType::bf16, {4, 100}, values_of(exact.output("y")));
  CHECK_OK(golden_fault(described(call_of(SwigluArgs{.x = x, .single_rounding = true})), "y", y));
  CHECK(!golden_fault(described(call_of(SwigluArgs{.x = x})), "y", y).empty());
}

TEST_CASE("swiglu: bad input") {
  using Args = SwigluArgs;
  const Array x = full(DType::f32, {2, 8}, 1);
  const Array half = full(DType::bf16, {2, 4}, 1);
  const Array y = blank(DType::f32, {2, 4});
  const Tensor gate = x.slice(1, 0, 4);
  CHECK_REFUSED((Args{.y = y}), {"swiglu: x: expected a tensor, or gate and value, got none"});
  CHECK_REFUSED((Args{.x = x.slice(1, 0, 7), .y = y}), {"x: expected an even last axis, got 7"});
  CHECK_REFUSED((Args{.x = x.select(0, 0).select(0, 0), .y = y}), {"x: expected shape [..., 2D]"});
  CHECK_REFUSED((Args{.x = x, .gate = gate, .y = y}), {"gate: expected none, since x is given"});
  CHECK_REFUSED((Args{.gate = gate, .y = y}), {"value: expected a tensor, since gate is given"});
  CHECK_REFUSED((Args{.value = gate, .y = y}), {"gate: expected a tensor, since value is given"});
  CHECK_REFUSED((Args{.gate = gate, .value = x, .y = y}),
                {"value: expected shape [2, 4], got [2, 8]"});
  CHECK_REFUSED((Args{.gate = gate, .value = half, .y = y}), {"value", "got bf16"},
                Code::invalid_dtype);
  CHECK_REFUSED((Args{.x = x, .y = x.slice(1, 1, 5)}), {"y: expected no overlap with x"});
  CHECK_REFUSED((Args{.x = x, .y = x.slice(1, 4, 8)}), {"y: expected no overlap with x"});
  // The second row's gates are the first row's values.
  const Tensor sliding = Tensor::strided(x.data, DType::f32, {2, 4}, {2, 1});
  CHECK_REFUSED((Args{.x = sliding, .y = sliding.slice(1, 0, 2)}),
                {"y: expected no overlap with x"});
}

}  // namespace
}  // namespace lastbit::test
