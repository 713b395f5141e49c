#include <cmath>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

LayerNormArgs draw(Source& source) {
  const DType dtype = source.dtype();
  Dims shape = source.rows_shape(1);
  int64_t& width = shape.values[shape.rank - 1];
  if (!source.large && source.chance(0.3)) width = 64 * source.between(1, 10);
  const auto parameter = [&] {
    return source.values(source.chance(0.7) ? dtype : source.dtype(), {width});
  };
  LayerNormArgs args{.x = source.values(dtype, shape, source.pick({1.0F, 1e-3F, 300.0F})),
                     .eps = source.pick({1e-5, 0.0, 0.3})};
  if (source.chance(0.8)) args.weight = parameter();
  if (args.weight.present() && source.chance(0.7)) args.bias = parameter();
  return args;
}

Call generate_rms_norm(Source& source) {
  const LayerNormArgs drawn = draw(source);
  return described(call_of(RmsNormArgs{.x = drawn.x, .weight = drawn.weight, .eps = drawn.eps}));
}
LASTBIT_SWEEP(rms_norm, generate_rms_norm, 300, 12);

Call generate_layer_norm(Source& source) {
  LayerNormArgs args = draw(source);
  if (source.chance(0.5)) args.mean.rank = 0;
  if (source.chance(0.5)) args.rstd.rank = 0;
  return described(call_of(args));
}
LASTBIT_SWEEP(layer_norm, generate_layer_norm, 300, 12);

TEST_CASE("norms: they are near the float64 ones, also far from a mean of zero") {
  Random random(1);
  constexpr double kEps = 0.01;
  for (const int64_t width : {1, 50, 512, 1031}) {
    const Array x = uniform(random, DType::f32, {width}, 9, 11);
    const Array weight = normal(random, DType::f32, {width});
    const Array bias = normal(random, DType::f32, {width});
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (const double value : values_of(x)) sum += term(value);
      return sum / static_cast<double>(width);
    };
    const double mean = average([](double v) { return v; });
    const double rms = std::sqrt(average([](double v) { return v * v; }) + kEps);
    const double deviation =
        std::sqrt(average([&](double v) { return (v - mean) * (v - mean); }) + kEps);
    std::vector<double> scaled;
    std::vector<double> centred;
    for (int64_t i = 0; i < width; ++i) {
      scaled.push_back(value_at(weight, i) * value_at(x, i) / rms);
      centred.push_back(value_at(weight, i) * (value_at(x, i) - mean) / deviation +
                        value_at(bias, i));
    }
    const Call plain = described(call_of(RmsNormArgs{.x = x, .weight = weight, .eps = kEps}));
    CHECK_OK(closeness_fault(result_of(plain).output("y"), scaled, 1e-6, 0));
    LayerNormArgs args{.x = x, .weight = weight, .bias = bias, .eps = kEps};
    args.mean.rank = args.rstd.rank = 0;
    Sample result = result_of(described(call_of(args)));
    CHECK_OK(closeness_fault(result.output("y"), centred, 0, 2e-5));
    CHECK_OK(closeness_fault(result.output("mean"), {mean}, 1e-6, 0));
    CHECK_OK(closeness_fault(result.output("rstd"), {1 / deviation}, 3e-6, 0));
  }
}

TEST_CASE("norms: bad input") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  const Tensor row = x.select(0, 0);
  CHECK_REFUSED((RmsNormArgs{x, x, y}), {"rms_norm: weight: expected shape [D] = [3], got [2, 3]"});
  CHECK_REFUSED((RmsNormArgs{x, row, y, -1}),
                {"eps: expected a number of at least 0, got a negative"});
  CHECK_REFUSED((LayerNormArgs{.x = x, .y = y, .eps = NAN}), {"layer_norm: eps: expected", "NaN"});
  CHECK_REFUSED((LayerNormArgs{.x = x, .bias = row, .y = y}),
                {"weight: expected a tensor, since bias"});
  CHECK_REFUSED((LayerNormArgs{.x = x, .y = x, .mean = y}),
                {"mean: expected shape [2], got [2, 3]"});
}

}  // namespace
}  // namespace lastbit::test
