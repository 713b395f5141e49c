#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

using Args = FusedRmsNormArgs;

/// The forms that models use most, which have kernels of their own on a GPU.
Call generate_usual(Source& source, DType dtype) {
  const int64_t width = source.chance(0.5) ? 128 : 4 * source.between(30, 520);
  const Dims shape = {source.length(source.large ? 60 : 6), width};
  Args args{.x = source.values(dtype, shape),
            .weight = source.values(dtype, {width}),
            .one_plus_weight = source.chance(0.5),
            .round_before_weight = source.chance(0.5)};
  if (source.chance(0.5)) args.gate = source.values(dtype, shape, source.pick({4.0F, 50.0F}));
  return described(call_of(args));
}

Call generate(Source& source) {
  const DType dtype = source.dtype();
  const auto mostly_the_same = [&] { return source.chance(0.7) ? dtype : source.dtype(); };
  const int64_t groups = source.pick({1, 1, 1, 2, 3});
  Dims shape = source.rows_shape(1);
  int64_t& width = shape.values[shape.rank - 1];
  if (!source.large && source.chance(0.3)) width = 64 * source.between(1, 10);
  width -= width % groups;
  if (source.chance(0.2)) return generate_usual(source, dtype);
  Args args{.x = source.values(dtype, shape, source.pick({1.0F, 1e-3F, 300.0F})),
            .y = Tensor::contiguous(nullptr, mostly_the_same(), shape),
            .eps = source.pick({1e-5, 0.0, 0.3}),
            .groups = groups,
            .one_plus_weight = source.chance(0.3),
            .round_before_weight = source.chance(0.5),
            .gate_first = source.chance(0.5),
            .gate_function = source.gate_function(),
            .math = source.math()};
  if (source.chance(0.8)) args.weight = source.values(mostly_the_same(), {width});
  if (source.chance(0.5)) args.gate = source.values(mostly_the_same(), shape, 4);
  if (source.chance(0.5)) {
    args.residual = source.values(source.pick({dtype, DType::f32}), shape);
    if (source.chance(0.7)) args.summed = Tensor::contiguous(nullptr, args.residual.dtype, shape);
  }
  return call_of(args);
}
LASTBIT_SWEEP(fused_rms_norm, generate, 500, 24);

TEST_CASE("fused_rms_norm: float64 oracle") {
  constexpr int64_t kWidth = 150;
  Random random(1);
  const Array x = normal(random, DType::f32, {2 * kWidth});
  const Array weight = normal(random, DType::f32, x.dims());
  const Array residual = normal(random, DType::f32, x.dims());
  const Array gate = normal(random, DType::f32, x.dims());
  for (const bool gate_first : {false, true}) {
    const auto silu = [&](int64_t i) {
      return value_at(gate, i) / (1 + std::exp(-value_at(gate, i)));
    };
    std::vector<double> summed;
    std::vector<double> y(x.size());
    double squares[2] = {};
    for (int64_t i = 0; i < x.size(); ++i) {
      summed.push_back(value_at(x, i) + value_at(residual, i));
      squares[i / kWidth] += std::pow(summed[i] * (gate_first ? silu(i) : 1), 2);
    }
    for (int64_t i = 0; i < x.size(); ++i) {
      y[i] = summed[i] * silu(i) * (1 + value_at(weight, i)) /
             std::sqrt(squares[i / kWidth] / kWidth + 0.1);
    }
    Sample result = result_of(described(
        call_of(Args{x, weight, residual, gate, {}, {}, 0.1, 2, true, false, gate_first})));
    CHECK_OK(closeness_fault(result.output("y"), y, 2e-6, 0));
    CHECK_OK(closeness_fault(result.output("summed"), summed, 1e-7, 0));
  }
}

TEST_CASE("fused_rms_norm: each group has its own norm") {
  const Array x = array_of(DType::f16, {4}, {1, 7, 10, 70});
  const Array weight = array_of(DType::f16, {4}, {1, 2, 3, 4});
  const Array gate = full(DType::f16, {4}, 3);
  const Args args{.x = x, .weight = weight, .gate = gate, .groups = 2, .gate_first = true};
  CHECK_OK(
      golden_fault(described(call_of(args)), "y", array_of(DType::f16, {4}, {0.2, 2.8, 0.6, 5.6})));
}

TEST_CASE("fused_rms_norm: bad input") {
  const Array x = full(DType::bf16, {2, 6}, 1);
  const Array other = full(DType::f16, x.dims(), 1);
  const Array y = blank(x.dtype, x.dims());
  const Array summed = blank(x.dtype, x.dims());
  CHECK_REFUSED((Args{.x = x, .y = y, .groups = 4}), {"groups: expected", "6", "got 4"});
  CHECK_REFUSED((Args{.x = x, .y = y, .groups = 0}), {"groups: expected at least 1, got 0"});
  CHECK_REFUSED((Args{.x = x, .y = y, .eps = -1}), {"eps: expected a number of at least 0"});
  CHECK_REFUSED((Args{.x = x, .y = y, .summed = summed}),
                {"residual: expected a tensor, since summed"});
  CHECK_REFUSED((Args{.x = x, .gate = x.select(0, 0), .y = y}),
                {"gate: expected shape [..., D] = [2, 6], got [6]"});
  CHECK_REFUSED((Args{.x = x, .residual = other, .y = y}), {"residual: expected dtype", "got f16"},
                Code::invalid_dtype);
}

}  // namespace
}  // namespace lastbit::test
